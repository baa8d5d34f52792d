// Keeps the page current: it fetches it again, and takes over the parts that have changed.

const PAUSE_MS = 2000;
const PATIENCE_MS = 60000;
const GONE = "The dashboard does not answer. Is `roadstead dashboard` still running?";

/** Counts the fetches, so that a slow one cannot undo a later one. */
let latest = 0;

/**
 * Whether replacing it would take away text that is being selected.
 * @param {Element} part
 * @returns {boolean}
 */
function isInUse(part) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(part, true);
}

/**
 * Edits in place, so that focus and scrolling stay where they are.
 * @param {Node} shown
 * @param {Node} fresh
 * @returns {void}
 */
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  const isAlike = shown.cloneNode().isEqualNode(fresh.cloneNode());
  if (!isAlike) {
    shown.parentNode?.replaceChild(fresh, shown);
    return;
  }
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  before.slice(after.length).forEach((child) => child.remove());
  after.forEach((child, index) => {
    const old = before[index];
    if (old) update(old, child);
    else shown.appendChild(child);
  });
}

/**
 * A page that only reports a problem leaves the last answers in sight.
 * @param {Document} page
 * @returns {void}
 */
function takeOver(page) {
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const shown = document.getElementById(fresh.id);
    if (!shown) return location.reload();
    if (!isInUse(shown)) update(shown, fresh);
  }
}

/** @returns {Promise<void>} */
async function refresh() {
  const number = ++latest;
  const text = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((reply) => reply.text())
    .catch(() => "");
  if (number !== latest) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  document.getElementById("problem")?.replaceChildren(page.getElementById("problem")?.textContent ?? GONE);
  takeOver(page);
}

document.querySelector("input[type=search]")?.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  const address = new URL(location.href);
  address.searchParams.set(target.name, target.value);
  history.replaceState(null, "", address);
  void refresh();
});

for (;;) {
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  if (!document.hidden) await refresh();
}
