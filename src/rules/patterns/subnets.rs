//! `cidr` patterns: one hash lookup for each prefix length in use.

use foldhash::HashMap;
use ipnet::IpNet;

use crate::rules::address::{parse_network, widened};

pub struct Subnets {
    positions: HashMap<IpNet, usize>,
    /// Ascending.
    lengths: Vec<u8>,
}

impl Subnets {
    pub fn new(patterns: &[(usize, &str)]) -> Self {
        let mut positions = HashMap::default();
        for (position, list) in patterns {
            for subnet in list.split(',').filter_map(|text| parse_network(text.as_bytes())) {
                positions.entry(subnet).or_insert(*position);
            }
        }
        let mut lengths: Vec<_> = positions.keys().map(IpNet::prefix_len).collect();
        lengths.sort_unstable();
        lengths.dedup();
        Self { positions, lengths }
    }

    pub fn first(&self, value: &[u8]) -> Option<usize> {
        if self.lengths.is_empty() {
            return None;
        }
        let network = parse_network(value)?;
        let lengths = self.lengths.iter().take_while(|length| **length <= network.prefix_len());
        lengths.filter_map(|length| self.positions.get(&widened(network, *length))).min().copied()
    }
}
