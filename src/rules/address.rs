//! Values as IP addresses and subnets.

use std::net::IpAddr;

use ipnet::IpNet;

/// The key under which Envoy sends a client's address.
pub(crate) const REMOTE_ADDRESS: &str = "remote_address";
/// A full IPv6 address that ends in a dotted quad, and `/128`.
pub(crate) const MAX_TEXT: usize = 49;
/// With room for brackets, a zone and a port.
const MAX_CLIENT_TEXT: usize = 80;
const MAPPED_PREFIX: u8 = 96;

/// Reads `addr` or `addr/len`, with host bits cleared and IPv4-mapped addresses as IPv4.
pub(crate) fn parse_network(value: &[u8]) -> Option<IpNet> {
    if value.len() > MAX_TEXT {
        return None;
    }
    let text = str::from_utf8(value).ok()?;
    let network = match text.split_once('/') {
        Some((address, length)) => IpNet::new(address.parse().ok()?, length.parse().ok()?).ok()?,
        None => IpNet::from(text.parse::<IpAddr>().ok()?),
    }
    .trunc();
    match network.addr().to_canonical() {
        address if address == network.addr() => Some(network),
        mapped => IpNet::new(mapped, network.prefix_len() - MAPPED_PREFIX).ok(),
    }
}

/// A value as a client's address. It may also have a port, brackets or a zone, which are dropped:
/// `192.0.2.7:443`, `[2001:db8::1]:443`, `fe80::1%eth0`.
pub(crate) fn parse_client(value: &[u8]) -> Option<IpNet> {
    parse_network(value).or_else(|| parse_network(host_of(value)?.as_bytes()))
}

fn host_of(value: &[u8]) -> Option<&str> {
    if value.len() > MAX_CLIENT_TEXT || value.contains(&b'/') {
        return None;
    }
    let text = str::from_utf8(value).ok()?;
    let host = match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            port.parse::<u16>().ok().map(|_| host)?
        }
        _ => text,
    };
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    Some(host.split_once('%').filter(|_| host.contains(':')).map_or(host, |(host, _zone)| host))
}

/// The subnet of at most `length` bits that holds `network`.
pub(crate) fn widened(network: IpNet, length: u8) -> IpNet {
    IpNet::new(network.addr(), length.min(network.prefix_len())).map_or(network, |net| net.trunc())
}

/// How many leading bits of an address choose its bucket.
#[derive(Clone, Copy, Debug)]
pub(super) struct IpPrefix {
    pub v4: u8,
    pub v6: u8,
}

impl IpPrefix {
    /// An IPv6 client usually has a whole /64 to choose addresses from.
    pub(crate) const CLIENT: Self = Self { v4: 32, v6: 64 };
    pub(crate) const ADDRESS: Self = Self { v4: 32, v6: 128 };

    pub(crate) fn subnet_of(self, value: &[u8]) -> Option<IpNet> {
        let network = parse_client(value)?;
        Some(widened(network, if network.addr().is_ipv4() { self.v4 } else { self.v6 }))
    }
}
