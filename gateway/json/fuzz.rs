//! Our JSON reader and writer, beside serde_json's.

use serde_json::{Value, value::RawValue};

use super::*;
use crate::common::fuzz::{check, texts};

#[test]
fn fuzz_json() {
    let example = br#"{"a": [1, -0.5e+10, 12345678901234567890123, true, null], "b\u00e9\n": {"c": "\ud83d\ude00"}}"#;
    check(&[example], |input| {
        let [text] = texts(input);
        let mut written = Vec::new();
        write_string(&text, &mut written);
        assert_eq!(serde_json::from_slice::<String>(&written).unwrap(), text);

        let mended = parse_mending(&text.as_str().into(), 64);
        let Ok(mut tree) = parse(&text.as_str().into(), 64) else { return };
        serde_json::from_str::<&RawValue>(&text).unwrap();
        assert_eq!(mended.unwrap().to_string(), tree.to_string());
        let read = |text: &str| serde_json::from_str::<Value>(text).ok();
        assert_eq!(read(&tree.to_string()), read(&text));
        tree.canonicalize();
        parse(&tree.to_string().into(), 64).unwrap();
    });
}
