//! Determines which URLs belong to the server. The forwarder sends requests only to the configured origin.

use url::{Host, Url};

#[derive(Clone)]
pub struct ServerOrigin {
    pub base_url: Url,
    /// The endpoint in the server's card. Its host is often unreachable from the forwarder.
    pub advertised_url: Option<Url>,
}

fn is_local_host(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unspecified(),
        None => false,
    }
}

impl ServerOrigin {
    /// Returns the path and query of `url` at the configured origin.
    pub fn rebase_url(&self, url: &Url) -> Url {
        let mut rebased_url = self.base_url.clone();
        rebased_url.set_path(url.path());
        rebased_url.set_query(url.query());
        rebased_url
    }

    /// Returns `url` at the configured origin, or `None` if `url` does not belong to the server.
    pub fn resolve_own_url(&self, url: &Url) -> Option<Url> {
        let is_alias_of = |known_url: &Url| {
            // A server behind a TLS proxy writes `http` URLs with its public host.
            let is_scheme_compatible = url.scheme() == known_url.scheme() || url.scheme() == "http";
            let is_same_host = url.host() == known_url.host() || (is_local_host(url) && is_local_host(known_url));
            is_scheme_compatible && is_same_host && url.port() == known_url.port()
        };
        (is_alias_of(&self.base_url) || self.advertised_url.iter().any(is_alias_of)).then(|| self.rebase_url(url))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_urls_are_rebased_and_others_are_refused() {
        let resolve_url = |base_url: &str, url: &str| {
            let origin =
                ServerOrigin { base_url: base_url.parse().unwrap(), advertised_url: "http://pod:80".parse().ok() };
            origin.resolve_own_url(&url.parse().unwrap()).map(String::from)
        };
        assert_eq!(resolve_url("http://127.0.0.1:9", "http://localhost:9/a?b").unwrap(), "http://127.0.0.1:9/a?b");
        assert_eq!(resolve_url("https://a.example/x", "http://a.example/y").unwrap(), "https://a.example/y");
        assert_eq!(resolve_url("https://a.example", "http://pod//b.example").unwrap(), "https://a.example//b.example");
        for url in ["http://127.0.0.1:10/", "http://b.example:9/", "https://127.0.0.1:9/", "file:///a", "data:,a"] {
            assert_eq!(resolve_url("http://127.0.0.1:9", url), None, "{url}");
        }
    }
}
