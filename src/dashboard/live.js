// Keeps the page current, by fetching it again and updating the elements that have changed.

const REFRESH_INTERVAL_MS = 2000;
const TIMEOUT_MS = 60000;
const NO_ANSWER = "The dashboard does not answer. Is `roadstead dashboard` still running?";

/** Counts the fetches, so that a slow reply cannot overwrite a later one. */
let latest = 0;

/**
 * Returns whether the user has selected text in an element, which an update would deselect.
 * @param {Element} part
 * @returns {boolean}
 */
function hasSelection(part) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(part, true);
}

/**
 * Updates a node in place, so that focus and scrolling stay where they are.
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
 * Updates each live element from a fetched page. An error page has none, so the last data stays visible.
 * @param {Document} page
 * @returns {void}
 */
function applyPage(page) {
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const shown = document.getElementById(fresh.id);
    if (!shown) return location.reload();
    if (!hasSelection(shown)) update(shown, fresh);
  }
}

/** @returns {Promise<void>} */
async function refresh() {
  const number = ++latest;
  const text = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) })
    .then((reply) => reply.text())
    .catch(() => "");
  if (number !== latest) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  document.getElementById("problem")?.replaceChildren(page.getElementById("problem")?.textContent ?? NO_ANSWER);
  applyPage(page);
}

document.querySelector("input[type=search]")?.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  const address = new URL(location.href);
  address.searchParams.set(target.name, target.value);
  history.replaceState(null, "", address);
  void refresh();
});

for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_INTERVAL_MS));
  if (!document.hidden) await refresh();
}
