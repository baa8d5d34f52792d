//! Text files as editors and shells really save them, and what to say when one cannot be read.

/// The readers' wording, and ours.
const PLAINER: [(&str, &str); 11] = [
    ("unknown variant", "unknown value"),
    ("expected u16", "expected a whole number from 0 to 65535"),
    ("expected u32", "expected a whole number, 0 or more"),
    ("expected i32", "expected a whole number"),
    ("expected i64", "expected a whole number"),
    ("expected f64", "expected a number"),
    ("expected a sequence", "expected a list"),
    ("invalid type: sequence", "invalid type: list"),
    ("expected struct ", "expected the fields of a "),
    ("set DuplicateKeyPolicy in Options if acceptable", "keep one of them"),
    ("key: apiVersion, keep one of them", "key: apiVersion: put a line of --- between two objects"),
];

pub fn plainly(problem: &str) -> String {
    PLAINER.iter().fold(problem.to_owned(), |text, (jargon, plain)| text.replace(jargon, plain))
}

/// Reads UTF-8, or UTF-16 with a byte order mark, which is what PowerShell writes. Bytes that are not UTF-8
/// do no harm in a comment, and make no valid name anywhere else.
pub fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks::<2>();
        char::decode_utf16(pairs.iter().copied().map(unit))
            .collect::<Result<_, _>>()
            .ok()
            .filter(|_| rest.is_empty())
    };
    let text = match bytes {
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] => {
            return Err("it is packed: unpack it, or save it as text");
        }
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => Some(String::from_utf8_lossy(rest).into_owned()),
    };
    let text = text.filter(|text| !text.contains('\0')).ok_or("it is not text: save it as UTF-8")?;
    // Files that were joined bring their byte order marks along.
    Ok(if text.contains('\u{feff}') { text.replace("\n\u{feff}", "\n") } else { text })
}

/// So many hex digits, up to 64, that stand for these texts.
pub fn fingerprint(parts: &[&str], length: usize) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, parts.join("\n").as_bytes());
    let hex: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    hex.chars().take(length).collect()
}
