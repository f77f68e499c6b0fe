//! Reads a token endpoint's answer as real issuers write it.

use serde_json::{Value, json};
use url::form_urlencoded;

pub(super) fn fields(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_else(|_| form_urlencoded::parse(body).collect())
}

/// As RFC 6749 has it. None if it has no access token.
pub(super) fn standardized(body: &[u8]) -> Option<Vec<u8>> {
    let fields = fields(body);
    let (seconds, scope) = (&fields["expires_in"], &fields["scope"]);
    let seconds = seconds.as_f64().or_else(|| seconds.as_str()?.parse().ok());
    let listed = scope.as_array().map(|it| Vec::from_iter(it.iter().filter_map(Value::as_str)));
    let standard = json!({
        "access_token": fields["access_token"].as_str()?,
        "token_type": "bearer",
        "refresh_token": fields["refresh_token"].as_str(),
        "expires_in": seconds.map(|it| it.ceil() as u64),
        "scope": listed.map(|it| it.join(" ")).or(scope.as_str().map(String::from)),
    });
    Some(standard.to_string().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_the_same_tokens() {
        let usual = r#"{"access_token":"a","token_type":"bearer","refresh_token":"r","expires_in":60,"scope":"x y"}"#;
        for body in [
            usual,
            r#"{"access_token":"a","refresh_token":"r","expires_in":"60","scope":["x","y"]}"#,
            r#"{"access_token":"a","refresh_token":"r","expires_in":59.5,"scope":"x y"}"#,
            "access_token=a&refresh_token=r&expires_in=60&scope=x+y",
        ] {
            assert_eq!(standardized(body.as_bytes()), Some(usual.into()), "{body}");
        }
        assert_eq!(
            ["[]", "<p>Back soon", ""].map(|it| standardized(it.as_bytes())),
            [None, None, None]
        );
    }
}
