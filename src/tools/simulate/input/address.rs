//! A client's address as logs write it, and as Envoy's `remote_address` action sends it.

use std::net::{IpAddr, SocketAddr};

/// Where `remote_address` is looked for, best first. Envoy's own fields have been through its
/// choice among forwarded addresses already, so the header comes last.
pub(crate) const NAMES: [&str; 12] = [
    "remote_address",
    "downstream_remote_address_without_port",
    "downstream_remote_address",
    "remote_addr",
    "remote_ip",
    "client_ip",
    "client_address",
    "source_ip",
    "httpRequest.remoteIp",
    "request.remote_ip",
    "x_forwarded_for",
    "http_x_forwarded_for",
];

/// Under any other name, such as `authority`, a port is part of the value.
const WORDS: [&str; 9] =
    ["addr", "ip", "client", "peer", "remote", "source", "src", "forwarded", "xff"];

pub(crate) fn may_name_a_client(name: &str) -> bool {
    WORDS.iter().any(|word| name.to_lowercase().contains(word))
}

/// The address without its port. A value that holds no address stays as it is.
///
/// Of a forwarded-for list Envoy takes the address before the `trusted_hops` last. If there is no
/// such address, it takes its own peer, which it has appended to the list.
pub(crate) fn of_client(value: &[u8], trusted_hops: usize) -> &[u8] {
    if memchr::memchr2(b',', b':', value).is_none() {
        return value;
    }
    let from_end = |place| host(value.rsplit(|&byte| byte == b',').nth(place)?.trim_ascii());
    from_end(trusted_hops).or_else(|| from_end(0)).unwrap_or(value)
}

fn host(text: &[u8]) -> Option<&[u8]> {
    let text = str::from_utf8(text).ok()?;
    let host = match text.parse::<SocketAddr>() {
        Ok(_) => text.rsplit_once(':')?.0.trim_matches(['[', ']']),
        Err(_) => Some(text.trim_matches(['[', ']'])).filter(|it| it.parse::<IpAddr>().is_ok())?,
    };
    Some(host.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_is_the_one_that_envoy_trusts() {
        for (value, hops, address) in [
            ("192.0.2.1:443", 0, "192.0.2.1"),
            ("[fd00::1]:443", 0, "fd00::1"),
            ("[fd00::1]", 0, "fd00::1"),
            ("fd00::1:443", 0, "fd00::1:443"),
            ("spoofed, 192.0.2.1,10.0.0.1", 0, "10.0.0.1"),
            ("spoofed, 192.0.2.1:7,10.0.0.1", 1, "192.0.2.1"),
            ("spoofed, 192.0.2.1,10.0.0.1", 2, "10.0.0.1"),
            ("192.0.2.1,10.0.0.1", 5, "10.0.0.1"),
            ("12 Main St, Springfield", 0, "12 Main St, Springfield"),
        ] {
            assert_eq!(of_client(value.as_bytes(), hops), address.as_bytes(), "{value}");
        }
    }
}
