//! Clients' addresses: IPv6 subnets, and ports.

use tollbar::descriptor::DescriptorId;

use super::{entries, identity, load, matched};

const RATE: &str = "rate_limit: {rate: 5/min}";
const COMPAT: &str = "rate_limit: {unit: minute, requests_per_unit: 5}";

#[test]
fn a_client_is_its_address_or_its_ipv6_subnet_where_the_rule_has_rate_or_ip_prefix() {
    let nested = format!("descriptors: [{{key: path, {RATE}}}, {{key: old, {COMPAT}}}]");
    for (fields, rest, groups) in [
        (RATE, "", true),
        (&format!("ip_prefix: {{v4: 32}}, {COMPAT}"), "", true),
        (&nested, ",path=/", true),
        (&nested, ",old=1", false),
        (COMPAT, "", false),
    ] {
        let rules = load(&format!("- {{key: remote_address, {fields}}}"));
        let descriptor = |address| format!("remote_address={address}{rest}");
        let id = |address| identity(&rules, &descriptor(address));
        for (one, other) in [
            ("2001:db8::1", "2001:DB8::ffff:2"),
            ("2001:db8::1", "[2001:db8::2]:50000"),
            ("2001:db8::1", "[2001:db8::2]"),
            ("fe80::1", "[fe80::1%eth0]:80"),
            ("198.51.100.8", "198.51.100.8:50000"),
            ("198.51.100.8", "[::ffff:198.51.100.8]:1"),
        ] {
            assert_eq!(id(one) == id(other), groups, "{fields}: {one} {other}");
        }
        assert_ne!(id("2001:db8::1"), id("2001:db8:0:1::1"));
        for kept in ["198.51.100.8", "198.51.100.8:99999", "host:80"] {
            assert_eq!(id(kept), DescriptorId::of(b"d", &entries(&descriptor(kept))), "{kept}");
        }
    }
}

#[test]
fn other_keys_and_a_written_prefix_keep_each_ipv6_address_apart() {
    let rules = load(&format!(
        "[{{key: user, {RATE}}}, {{key: remote_address, ip_prefix: {{v6: 128}}, {RATE}}}]"
    ));
    for key in ["user", "remote_address"] {
        let descriptor = format!("{key}=2001:db8::1");
        assert_eq!(identity(&rules, &descriptor), DescriptorId::of(b"d", &entries(&descriptor)));
    }
}

#[test]
fn a_port_changes_neither_the_rule_nor_the_bucket() {
    let rules = load(&format!(
        "[{{key: remote_address, value: 192.0.2.1, {RATE}}}, {{key: remote_address, value: '::1', {RATE}}},
          {{key: remote_address, value: 192.0.2.2, {COMPAT}}},
          {{key: peer, cidr: [198.51.100.0/24, '2001:db8::/32'], {COMPAT}}}]"
    ));
    for (plain, with_port) in [
        ("remote_address=192.0.2.1", "remote_address=192.0.2.1:443"),
        ("remote_address=::1", "remote_address=[::1]:443"),
        ("peer=198.51.100.8", "peer=198.51.100.8:50000"),
        ("peer=2001:db8::1", "peer=[2001:db8::1]:50000"),
    ] {
        assert_eq!(matched(&rules, with_port), matched(&rules, plain));
        assert_eq!(identity(&rules, with_port), DescriptorId::of(b"d", &entries(plain)));
    }
    assert_eq!(matched(&rules, "remote_address=192.0.2.2:443"), "-");
}
