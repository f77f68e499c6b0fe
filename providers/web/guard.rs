//! The SSRF guard: keeps `web_fetch` away from the provider's own network.

use url::Url;

use super::{AllowedHost, proxy::Proxy};
use crate::common::public_address::{is_local_name, names_private_address};

/// How one hop may go.
#[derive(Debug, PartialEq)]
pub(super) enum Route {
    Blocked,
    /// To the host as the URL spells it, through the proxy if that serves it.
    AsSpelled,
    /// Directly, to a public address of the host.
    Direct,
    /// Through the proxy, to a public address that the name has here.
    Tunnel,
    /// Through the proxy by name, unless the name is known here to be private.
    ResolvedByProxy,
}

pub(super) fn route(url: &Url, allowed: &[AllowedHost], proxy: Option<&Proxy>) -> Route {
    if allowed.iter().any(|host| host.covers(url)) {
        return Route::AsSpelled;
    }
    if names_private_address(url) {
        return Route::Blocked;
    }
    match (proxy.filter(|it| it.serves(url)), url.domain()) {
        (None, _) => Route::Direct,
        (Some(_), None) => Route::AsSpelled,
        (Some(proxy), Some(_)) if !proxy.resolves_names => Route::Tunnel,
        (Some(_), Some(name)) if is_local_name(name) => Route::Blocked,
        (Some(_), Some(_)) => Route::ResolvedByProxy,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_is_given_a_name_only_on_the_operators_word() {
        use Route::*;
        let routes = |url: &str| {
            [false, true].map(|proxy_resolves_names| {
                let config = crate::providers::web::Config {
                    proxy: "http://proxy.test:3128".parse().ok(),
                    no_proxy: vec!["near.test".parse().unwrap()],
                    proxy_resolves_names,
                    ..Default::default()
                };
                let proxy = Proxy::from_config(&config).unwrap();
                route(&url.parse().unwrap(), &["wiki.corp".parse().unwrap()], proxy.as_ref())
            })
        };
        assert_eq!(routes("https://site.test/"), [Tunnel, ResolvedByProxy]);
        assert_eq!(routes("http://site.test/"), [Tunnel, ResolvedByProxy]);
        assert_eq!(routes("http://11.0.0.1/"), [AsSpelled, AsSpelled]);
        assert_eq!(routes("http://wiki.corp/"), [AsSpelled, AsSpelled]);
        assert_eq!(routes("http://near.test/"), [Direct, Direct]);
        assert_eq!(routes("http://10.0.0.1/"), [Blocked, Blocked]);
        for name in ["localhost.", "a.LOCALHOST", "intranet", "db.internal", "a.b.svc"] {
            assert_eq!(routes(&format!("http://{name}/")), [Tunnel, Blocked], "{name}");
        }
    }

    #[test]
    fn an_allowed_host_covers_its_own_spelling_and_port() {
        let covers = |allowed: &str, url: &str| {
            allowed.parse::<AllowedHost>().unwrap().covers(&url.parse().unwrap())
        };
        assert!(covers("Wiki.Corp", "https://wiki.corp:8443/a"));
        assert!(covers("wiki.corp:443", "https://wiki.corp/"));
        assert!(covers("::1", "http://[::1]:9/") && covers("[::1]:9", "http://[::1]:9/"));
        assert!(!covers("wiki.corp:443", "http://wiki.corp/"));
        assert!(!covers("wiki.corp", "http://wiki.corp.evil.test/"));
        assert!(!covers("wiki.corp", "http://wiki.corp@evil.test/"));
        assert!("http://wiki.corp".parse::<AllowedHost>().is_err());
    }
}
