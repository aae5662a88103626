//! The key by which registrations and failed logins are counted.

use std::net::{IpAddr, Ipv6Addr};

/// An IPv4 address, or the /64 prefix of an IPv6 address, which identifies one subscriber.
pub struct Network(String);

impl Network {
    pub fn from_address(address: &str) -> Self {
        Self(match address.parse() {
            Ok(IpAddr::V6(address)) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).to_string(),
            _ => address.into(),
        })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ipv6_addresses_are_grouped_by_prefix() {
        assert_eq!(Network::from_address("2001:db8:1:2:3:4:5:6").as_str(), "2001:db8:1:2::");
        assert_eq!(Network::from_address("192.0.2.7").as_str(), "192.0.2.7");
    }
}
