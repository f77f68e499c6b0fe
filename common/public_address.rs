//! Which addresses are public. The address guards keep requests away from all others.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::LazyLock,
};

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

/// What IANA's special-purpose registries do not mark as globally reachable, and multicast. IPv6
/// outside 2000::/3 is not listed, since none of it is public.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
     192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 \
     224.0.0.0/3 2001::/23 2001:db8::/32 3fff::/20"
        .split_whitespace()
        .map(|range| range.parse().expect("the ranges are well formed"))
        .collect()
});

fn is_public(address: IpAddr) -> bool {
    let address = match address {
        IpAddr::V6(v6) => carried_v4(v6).map_or(address, IpAddr::V4),
        IpAddr::V4(_) => address,
    };
    let is_allocated = !matches!(address, IpAddr::V6(v6) if v6.segments()[0] >> 13 != 0b001);
    is_allocated && !NOT_PUBLIC.iter().any(|range| range.contains(&address))
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address leads to.
fn carried_v4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Some((u32::from(high) << 16 | u32::from(low)).into()),
        _ => None,
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it is not a public address")]
pub(crate) struct NotPublic;

/// Gives the HTTP client public addresses only. The address that is checked is the one connected
/// to, so a name cannot change its answer in between.
pub(crate) struct PublicOnlyResolver;

impl Resolve for PublicOnlyResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let public = public_addresses(name.as_str(), 0).await?;
            if public.is_empty() {
                return Err(NotPublic.into());
            }
            Ok(Box::new(public.into_iter()) as Addrs)
        })
    }
}

pub(crate) async fn public_addresses(name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let all = tokio::net::lookup_host((name, port)).await?;
    Ok(all.filter(|address| is_public(address.ip())).collect())
}

/// Whether only a private network can give it a meaning.
pub(crate) fn is_local_name(name: &str) -> bool {
    let local =
        ["localhost", "localdomain", "local", "internal", "arpa", "corp", "home", "lan", "svc"];
    name.trim_end_matches('.').rsplit_once('.').is_none_or(|(_, last)| local.contains(&last))
}

/// A URL that spells out an address never reaches the resolver.
pub(crate) fn names_private_address(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => !is_public(address.into()),
        Some(Host::Ipv6(address)) => !is_public(address.into()),
        Some(Host::Domain(_)) | None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(host: &str) -> bool {
        names_private_address(&format!("http://{host}/").parse().unwrap())
    }

    #[test]
    fn private_addresses_are_known_in_every_spelling() {
        let hosts = "127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 0.0.0.0 10.1.2.3 172.31.255.255 \
            192.168.0.1 169.254.169.254 100.100.100.200 198.19.0.1 224.0.0.1 255.255.255.255 \
            [::1] [::] [fe80::1] [fd00:ec2::254] [fec0::1] [ff02::1] [::ffff:10.0.0.1] \
            [::127.0.0.1] [64:ff9b::a9fe:a9fe] [64:ff9b:1::1] [2002:7f00:1::] [2001::1]";
        for host in hosts.split_whitespace() {
            assert!(refused(host), "{host}");
        }
    }

    #[test]
    fn their_public_neighbours_pass() {
        let hosts = "9.255.255.255 11.0.0.0 172.15.255.255 172.32.0.0 100.128.0.0 169.253.0.1 \
            223.255.255.255 [2600::1] [::ffff:11.0.0.1] [64:ff9b::b00:1]";
        for host in hosts.split_whitespace() {
            assert!(!refused(host), "{host}");
        }
    }
}
