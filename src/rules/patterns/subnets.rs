//! `cidr` patterns: one hash lookup for each prefix length in use.

use foldhash::HashMap;
use ipnet::IpNet;

use super::work::{OutOfWork, Work};
use crate::rules::address::{parse_client, parse_network, widened};

const STEPS_PER_LOOKUP: usize = 8;

pub(super) struct Subnets {
    positions: HashMap<IpNet, usize>,
    /// Ascending.
    lengths: Vec<u8>,
}

impl Subnets {
    pub(super) fn new(patterns: &[(usize, &str)]) -> Self {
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

    pub(super) fn first(&self, value: &[u8], work: &mut Work) -> Result<Option<usize>, OutOfWork> {
        if self.lengths.is_empty() {
            return Ok(None);
        }
        let Some(network) = parse_client(value) else { return Ok(None) };
        let lengths =
            &self.lengths[..self.lengths.partition_point(|it| *it <= network.prefix_len())];
        work.spend(STEPS_PER_LOOKUP * lengths.len())?;
        let found =
            lengths.iter().filter_map(|length| self.positions.get(&widened(network, *length)));
        Ok(found.min().copied())
    }
}
