//! Decodes text files as editors and shells really save them, and fingerprints text.

use encoding_rs::UTF_8;

/// Decodes UTF-8, or UTF-16 with a byte order mark, which is what PowerShell writes.
pub fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    // Malformed UTF-8 is let through: it does no harm in a comment, and makes no valid name anywhere else.
    if is_malformed && encoding != UTF_8 || text.contains('\0') {
        return Err("it is not text: unpack it if it is compressed, or else save it as UTF-8");
    }
    // Files that were concatenated bring their byte order marks along.
    Ok(text.replace("\n\u{feff}", "\n"))
}

/// Returns the first `length` hex digits, up to 64, of the SHA-256 hash of these texts.
pub fn fingerprint(parts: &[&str], length: usize) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, parts.join("\n").as_bytes());
    let hex: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    hex.chars().take(length).collect()
}
