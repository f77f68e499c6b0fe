//! Finds out from a server which issuer its tokens come from (RFC 9728).

use serde::Deserialize;
use url::Url;

use super::client::Challenge;
use crate::common::{guarded_http::GuardedHttp, text::quote};

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

#[derive(Deserialize)]
pub(super) struct ResourceMetadata {
    pub resource: String,
    pub authorization_servers: Vec<String>,
    pub scopes_supported: Option<Vec<String>>,
}

/// None if the server has no sign of OAuth.
pub(super) async fn discover(
    http: &GuardedHttp,
    challenge: Option<&Challenge>,
) -> Result<Option<ResourceMetadata>, String> {
    #[derive(Deserialize)]
    struct Issuer {
        issuer: String,
    }
    let server = &http.server;
    let at = |path: &str| Url::parse(&(server.origin().ascii_serialization() + path)).ok();
    let named = challenge.and_then(|it| server.join(it.resource_metadata.as_ref()?).ok());
    let own = at(&format!("{WELL_KNOWN}{}", server.path().trim_end_matches('/')));
    let mut places = Vec::from_iter([named, own, at(WELL_KNOWN)].into_iter().flatten());
    places.dedup();
    for url in places {
        let found = http.get_json::<ResourceMetadata>(url).await.map_err(|it| it.to_string())?;
        match found.filter(|it| !it.authorization_servers.is_empty()) {
            Some(found) if covers(&found.resource, server) => return Ok(Some(found)),
            // Its tokens would be good at that other server.
            Some(other) => {
                return Err(format!(
                    "its OAuth metadata is about another server, {}",
                    quote(&other.resource)
                ));
            }
            None => {}
        }
    }
    // In MCP 2025-03-26 a server is its own issuer.
    let Some((url, resource)) =
        at("/.well-known/oauth-authorization-server").zip(at(server.path()))
    else {
        return Ok(None);
    };
    let found = http.get_json::<Issuer>(url).await.map_err(|it| it.to_string())?;
    Ok(found.map(|it| ResourceMetadata {
        resource: resource.into(),
        authorization_servers: vec![it.issuer],
        scopes_supported: None,
    }))
}

fn covers(resource: &str, server: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource)
        .is_ok_and(|it| it.origin() == server.origin() && folder(server).starts_with(&folder(&it)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_resource_covers_its_own_path_and_those_below() {
        let covers =
            |resource| super::covers(resource, &"https://a.test/x/mcp?k=1".parse().unwrap());
        assert!(
            ["https://A.test:443", "https://a.test/x", "https://a.test/x/mcp/"]
                .into_iter()
                .all(covers)
        );
        let others = [
            "https://a.test/x/m",
            "https://a.test/y",
            "http://a.test",
            "https://a.test.b.test",
            "mcp",
        ];
        assert!(!others.into_iter().any(covers));
    }
}
