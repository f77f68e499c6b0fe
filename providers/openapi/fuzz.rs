//! Any document gives tools whose schemas are JSON, or an error.

use std::sync::LazyLock;

use clap::{Args, Command, FromArgMatches};
use serde_json::Value;

use super::*;
use crate::common::fuzz::check;

static API: LazyLock<(Api, reqwest::Client)> = LazyLock::new(|| {
    let flags = Config::augment_args(Command::new("t")).get_matches_from([
        "t",
        "--name=a",
        "--spec=/a.json",
    ]);
    (Config::from_arg_matches(&flags).unwrap().api().unwrap(), transfer::client().unwrap())
});

#[test]
fn fuzz_openapi_document() {
    let examples: [&[u8]; 2] = [
        br##"{"openapi":"3.0.0","servers":[{"url":"http://a.invalid/{v}","variables":{"v":{"default":"1"}}}],"paths":{"/p/{id}":{"post":{"parameters":[{"name":"id","in":"path","style":"label","schema":{"type":"string"}}],"requestBody":{"content":{"application/json":{"schema":{"$ref":"#/components/schemas/P"}}}}}}},"components":{"schemas":{"P":{"allOf":[{"nullable":true,"properties":{"p":{"$ref":"#/components/schemas/P"}}}]}}}}"##,
        b"swagger: '2.0'\nhost: a.invalid\npaths:\n  /p:\n    put:\n      operationId: a\n      parameters:\n        - {name: f, in: formData, type: array, collectionFormat: csv, items: {type: file}}",
    ];
    check(&examples, |input| {
        let (api, http) = &*API;
        let fetch = |url: &Url| Ok((input.to_vec(), url.clone()));
        let tools = Reader::new(Document::new(api.spec.clone(), &fetch))
            .and_then(|it| api.tools(it, http.clone()));
        for tool in tools.unwrap_or_default().into_iter().filter_map(|it| it.1) {
            serde_json::from_str::<Value>(tool.input_schema()).unwrap();
        }
    });
}
