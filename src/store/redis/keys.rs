//! The names of keys, and the Cluster slots that follow from them.

use std::io::Write;
use std::ops::RangeInclusive;

use redis::{Cmd, RedisWrite};

use crate::descriptor::BucketId;

/// Changes with the layout of keys or values.
const KEY_VERSION: &str = "tollbar:v1:";

/// A descriptor's keys share a hash tag, the part in braces, and so a Cluster slot.
#[derive(Clone, Debug)]
pub(super) struct Keys(Vec<u8>);

impl Keys {
    pub(super) fn new(prefix: &str) -> Self {
        Self([prefix, KEY_VERSION].concat().into_bytes())
    }

    /// Writes the key straight into `command`.
    pub(super) fn add(&self, command: &mut Cmd, key: BucketId) {
        let mut suffix = [b'{'; 34];
        suffix[1..17].copy_from_slice(&hex(key.0[0]));
        suffix[17] = b'}';
        suffix[18..].copy_from_slice(&hex(key.0[1]));
        let mut argument = command.writer_for_next_arg();
        // Writing to memory cannot fail.
        let _ = argument.write_all(&self.0).and_then(|()| argument.write_all(&suffix));
    }

    /// A key that belongs to no descriptor, with its slot.
    pub(super) fn named(&self, name: &str) -> (Vec<u8>, u16) {
        ([&self.0, format!("{{{name}}}").as_bytes()].concat(), slot_of_tag(name.as_bytes()))
    }
}

/// A key that holds nothing, and is the same for all of a descriptor's keys. A sharding proxy sends
/// a script where its first key hashes to, so with this one first, they all stay on one shard
/// whether or not the proxy knows hash tags.
pub(crate) fn routing_key(key: BucketId) -> BucketId {
    BucketId([key.0[0], 0])
}

/// A key that nothing else uses.
pub(crate) fn scratch_key(slots: RangeInclusive<u16>) -> BucketId {
    let mut random_keys = std::iter::repeat_with(|| BucketId([fastrand::u64(..), 0]));
    random_keys.find(|&key| slots.contains(&slot(key))).expect("there is no end")
}

pub(super) fn slot(key: BucketId) -> u16 {
    slot_of_tag(&hex(key.0[0]))
}

fn slot_of_tag(tag: &[u8]) -> u16 {
    const CRC: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_XMODEM);
    CRC.checksum(tag) % 16_384
}

fn hex(word: u64) -> [u8; 16] {
    std::array::from_fn(|at| b"0123456789abcdef"[(word >> (60 - 4 * at)) as usize & 15])
}
