//! Writes text as a JSON string.

/// The escaper wants room for six times what it is given, so it is given pieces.
const PIECE_BYTES: usize = 2 << 10;

/// The capacity with which [`write_string`] writes this many plain bytes and moves none.
pub(in crate::gateway) fn room_to_write(bytes: usize) -> usize {
    bytes + 6 * bytes.min(PIECE_BYTES)
}

/// Appends `text` as a JSON string.
pub(in crate::gateway) fn write_string(mut text: &str, json: &mut Vec<u8>) {
    json.push(b'"');
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
        // A piece comes in quotes. The first takes the place of our last byte for a moment.
        let seam = json.len() - 1;
        let last = json.remove(seam);
        json_escape_simd::escape_into(piece, json);
        json[seam] = last;
        json.pop();
        text = rest;
    }
    json.push(b'"');
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::gateway::seeded;

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn it_writes_what_serde_writes(unit in "(?s)[\\x00-\\x22\\\\a-c]{0,3}.{0,4}", times in 0..2000usize) {
            let (text, mut json) = (unit.repeat(times), Vec::new());
            write_string(&text, &mut json);
            prop_assert_eq!(json, serde_json::to_vec(&text).unwrap());
        }
    }
}
