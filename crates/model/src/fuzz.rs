//! A proptest strategy for the tests of parsers, in this crate and in others.

use proptest::prelude::*;
use proptest::sample::{Index, select};

/// Text that tends to matter to a parser: extreme numbers, delimiters, white space, and YAML's own syntax.
const PIECES: &str =
    r#"[-0.,;|"\n\r\t \[(:é😀\x00\x{feff}]|9223372036854775807|9{41}|1e-?999|\{\}|null|NaN|!=|&a |\*a|"#;

/// Generates copies of the samples, each with up to three short stretches repeated, replaced or deleted.
pub fn damaged(samples: &[&str]) -> impl Strategy<Value = String> + use<> {
    let edit = (any::<Index>(), 0..12_usize, prop_oneof![3 => Just(0), 1 => 1..4_usize], PIECES);
    let samples = Vec::from_iter(samples.iter().map(ToString::to_string));
    (select(samples), prop::collection::vec(edit, 1..4)).prop_map(|(mut text, edits)| {
        for (position, length, repeats, piece) in edits {
            let start = text.floor_char_boundary(position.index(text.len() + 1));
            let stretch = start..text.floor_char_boundary(start + length);
            text.replace_range(stretch.clone(), &(text[stretch].repeat(repeats) + &piece));
        }
        text
    })
}
