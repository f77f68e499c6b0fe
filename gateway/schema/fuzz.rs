//! Any schema is repaired, and any value is checked against it, without a panic.

use super::*;
use crate::{
    common::fuzz::{check, texts},
    gateway::json::parse,
};

const LIMIT: WorkLimit =
    WorkLimit { steps: 10_000, stack_bytes: 256 << 10, text_bytes: 1 << 16, abandoned: None };

#[test]
fn fuzz_schema() {
    let example = concat!(
        r##"{"type":"object","required":["a"],"$defs":{"n":{"type":["integer","null"],"multipleOf":0.5,"exclusiveMinimum":1}},"##,
        r##""properties":{"a":{"$ref":"#/$defs/n"},"b":{"pattern":"^\\w+$","x-mcp-header":"B","type":"string"},"##,
        r##""c":{"anyOf":[{"enum":[1,"x"]},{"items":{"$ref":"#"},"uniqueItems":true}]}}}"##,
        "\0",
        r#"{"a":2,"b":"é","c":[{},1e2]}"#,
    );
    check(&[example.as_bytes()], |input| {
        let ([schema, value], notes) = (texts(input), &mut Notes::default());
        let Some(tree) = read(&schema, Side::Input, notes) else { return };
        let repaired = Schema::repaired(&tree, Side::Input, notes);
        Schema::compile(repaired.text()).unwrap();
        _ = (repaired.for_mcp(true), repaired.mirrored());
        let Ok(value) = parse(&value.into(), 64) else { return };
        for schema in [repaired, Schema::lenient(&tree, notes)] {
            let faults = || schema.validator.iter_errors(MeteredValue(&value));
            _ = LIMIT.spend_on(|| faults().flat_map(|it| describe(&it, 5)).take(5).count());
        }
    });
}

#[test]
fn fuzz_pattern() {
    check(&[b"^(?<a>[\\w-]{1,3}|\\p{L}\\u00e9)+(?=x)\\1.$\0ab-x"], |input| {
        let [source, text] = texts(input);
        _ = pattern::smaller_key(&source);
        if !pattern::may_backtrack(&source) {
            _ = LIMIT.spend_on(|| pattern::matcher(&source).map(|it| it(&text)));
        }
    });
}
