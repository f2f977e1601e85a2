//! Values as IP addresses and subnets.

use std::net::IpAddr;

use ipnet::IpNet;

/// A full IPv6 address that ends in a dotted quad, and `/128`.
pub const MAX_TEXT: usize = 49;
const MAPPED_PREFIX: u8 = 96;

/// Reads `addr` or `addr/len`, with host bits cleared and IPv4-mapped addresses as IPv4.
pub fn parse_network(value: &[u8]) -> Option<IpNet> {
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

/// The subnet of at most `length` bits that holds `network`.
pub fn widened(network: IpNet, length: u8) -> IpNet {
    IpNet::new(network.addr(), length.min(network.prefix_len())).map_or(network, |net| net.trunc())
}

/// How many leading bits of an address choose its bucket.
#[derive(Clone, Copy, Debug)]
pub struct IpPrefix {
    pub v4: u8,
    pub v6: u8,
}

impl IpPrefix {
    pub fn subnet_of(self, value: &[u8]) -> Option<IpNet> {
        let network = parse_network(value)?;
        Some(widened(network, if network.addr().is_ipv4() { self.v4 } else { self.v6 }))
    }
}
