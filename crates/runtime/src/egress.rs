//! Prevents requests to URLs that tenants choose from reaching the hub's own network.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, LazyLock};

use crate::settings::get_host_address;
use hub_model::{Error, Result};
use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::Url;

fn parse_networks(cidr_list: &str) -> Vec<IpNet> {
    cidr_list
        .split_whitespace()
        .map(|network| network.parse().expect("cidr_list contains only valid CIDR blocks"))
        .collect()
}

/// IANA's special-purpose ranges. Of IPv6 only 2000::/3 is public, except for tunnels and documentation.
static NON_PUBLIC_NETWORKS: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    parse_networks(
        "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24
        192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3
        ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20",
    )
});

fn is_address_allowed(address: IpAddr, allowlist: &[IpNet]) -> bool {
    let address = match address.to_canonical() {
        // A NAT64 address embeds an IPv4 address in its low 32 bits.
        IpAddr::V6(address) if address.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(address.to_bits() as u32).into()
        }
        address => address,
    };
    let is_in_networks = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
    is_in_networks(allowlist) || !is_in_networks(&NON_PUBLIC_NETWORKS)
}

/// Validates the scheme and host of `url` without a DNS lookup. Resolved addresses are validated when connecting.
pub fn check_url(url: &str, allowlist: &[IpNet]) -> Result<Url> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| Error::invalid("url", "must be an http or https URL"))?;
    if get_host_address(&url).is_some_and(|address| !is_address_allowed(address, allowlist)) {
        return Err(Error::invalid("url", "must not be a loopback, private or link-local address"));
    }
    Ok(url)
}

/// A DNS resolver that omits the addresses that `is_address_allowed` rejects.
struct FilteringResolver(Arc<[IpNet]>);

impl Resolve for FilteringResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let allowlist = self.0.clone();
        Box::pin(async move {
            let mut addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            addresses.retain(|address| is_address_allowed(address.ip(), &allowlist));
            if addresses.is_empty() {
                return Err("the host has no public address".into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

/// Returns a builder whose client filters resolved addresses. Each request's URL must also pass [`check_url`].
pub fn create_client_builder(allowlist: &[IpNet]) -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .dns_resolver(FilteringResolver(allowlist.into()))
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .user_agent(concat!("a2a-hub/", env!("CARGO_PKG_VERSION")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_or_allowlisted_addresses_are_accepted() {
        let private_hosts =
            "localhost a.localhost. 127.1 0x7f000001 0.0.0.0 10.1.2.3 169.254.169.254 100.64.0.1 [::1] [::]
            [fd00::1] [fe80::1] [::ffff:10.0.0.1] [64:ff9b::a00:1] [2002:a00:1::] 255.255.255.255";
        for host in private_hosts.split_whitespace() {
            assert!(check_url(&format!("http://{host}/"), &[]).is_err(), "{host}");
        }
        for host in ["93.184.216.34", "[2606:2800:220:1::1]", "[64:ff9b::5db8:d822]", "example.com"] {
            assert!(check_url(&format!("https://{host}/"), &[]).is_ok(), "{host}");
        }
        assert!(check_url("http://10.1.2.3/", &parse_networks("10.1.0.0/16")).is_ok());
        assert!(check_url("file:///etc/passwd", &[]).is_err());
    }
}
