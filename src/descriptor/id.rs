//! The identity that a bucket takes from a descriptor.

use std::fmt;

use super::Entry;
use crate::algorithm::{Algorithm, Kind, Limit};

/// What stands for an entry's value in a bucket's identity. The numbers are part of stored keys.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Part {
    Value = 0,
    /// The pattern that the value matched, where all of its matches share a bucket.
    Pattern = 1,
    /// The subnet that holds the value.
    Subnet = 2,
    /// What a rule matches, where the rule has one bucket for all.
    Rule = 3,
}

/// A hash of a domain and its entries. It is the same in every process and release, and it is
/// cryptographic, so that no client can choose a value that lands in another's bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DescriptorId(pub [u8; 16]);

impl DescriptorId {
    /// The identity of entries that no rule groups.
    pub fn of(domain: &[u8], entries: &[Entry]) -> Self {
        let mut builder = IdBuilder::new(domain);
        for entry in entries {
            builder.push(&entry.key, Part::Value, &entry.value);
        }
        builder.finish()
    }

    /// The count and sizes are left out, so that usage outlives a change to them.
    pub fn bucket(self, limit: &Limit) -> BucketId {
        let (head, tail) = self.0.split_at(8);
        let word = |bytes: &[u8]| bytes.try_into().map_or(0, u64::from_le_bytes);
        let algorithm = match limit.algorithm {
            Algorithm::Concurrent => PLACES,
            of_a_rate => of_a_rate as u64,
        };
        BucketId([word(head), word(tail) ^ (limit.period.code() << 2 | algorithm)])
    }
}

impl fmt::Display for DescriptorId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl std::str::FromStr for DescriptorId {
    type Err = std::num::ParseIntError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(hex, 16).map(|id| Self(id.to_be_bytes()))
    }
}

// An algorithm and period take the low 49 bits of a key's second word, and a name or a lease's id
// the low 56. These go in its top byte, and are part of stored keys.
const OPEN_REPORTS: u64 = 1 << 56;
const PLACES: u64 = 2 << 56;
const OFFENCES: u64 = 3 << 56;
const LEASE: u64 = 4 << 56;

/// A descriptor under one algorithm and period. All buckets of a descriptor share the first word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BucketId(pub [u64; 2]);

impl BucketId {
    /// The bucket of the same client, algorithm and period that limits of one name share.
    pub fn named(self, tag: NameTag) -> Self {
        Self([self.0[0], self.0[1] ^ tag.0])
    }

    /// The key of one of this bucket's states. Only a lease's depends on `lease`.
    pub fn key_of(self, kind: Kind, lease: LeaseId) -> Self {
        let mark = match kind {
            Kind::Bucket(_) => 0,
            Kind::OpenReports => OPEN_REPORTS,
            Kind::Offences => OFFENCES,
            Kind::Lease => LEASE | lease.0,
        };
        Self([self.0[0], self.0[1] ^ mark])
    }
}

/// 56 bits that stand for the id under which a request holds its places.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LeaseId(u64);

impl LeaseId {
    pub fn of(id: &[u8]) -> Self {
        Self(NameTag::of(id).0)
    }
}

/// 56 bits of the hash of a limit's name. They are part of stored keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NameTag(u64);

impl NameTag {
    pub fn of(name: &[u8]) -> Self {
        let hash = blake3::hash(name);
        Self(u64::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at])) >> 8)
    }
}

/// Length-prefixes every piece, because no separator byte is safe.
pub(crate) struct IdBuilder {
    /// Most descriptors fit here, and hashing them at one go is twice as fast as a stream.
    start: [u8; 192],
    length: usize,
    overflow: Option<Box<blake3::Hasher>>,
}

impl IdBuilder {
    #[inline]
    pub(crate) fn new(domain: &[u8]) -> Self {
        let mut builder = Self { start: [0; _], length: 0, overflow: None };
        builder.piece(domain);
        builder
    }

    #[inline]
    pub(crate) fn push(&mut self, key: &[u8], part: Part, text: &[u8]) {
        self.piece(key);
        self.append(&[part as u8]);
        self.piece(text);
    }

    #[inline]
    fn piece(&mut self, bytes: &[u8]) {
        self.append(&(bytes.len() as u32).to_le_bytes());
        self.append(bytes);
    }

    #[inline]
    fn append(&mut self, bytes: &[u8]) {
        match self.start.get_mut(self.length..self.length + bytes.len()) {
            Some(room) if self.overflow.is_none() => {
                room.copy_from_slice(bytes);
                self.length += bytes.len();
            }
            _ => self.append_to_stream(bytes),
        }
    }

    #[cold]
    fn append_to_stream(&mut self, bytes: &[u8]) {
        let started = || Box::new(blake3::Hasher::new().update(&self.start[..self.length]).clone());
        self.overflow.get_or_insert_with(started).update(bytes);
    }

    #[inline]
    pub(crate) fn finish(&self) -> DescriptorId {
        let hash = self
            .overflow
            .as_ref()
            .map_or_else(|| blake3::hash(&self.start[..self.length]), |stream| stream.finalize());
        DescriptorId(std::array::from_fn(|at| hash.as_bytes()[at]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_the_hash_of_the_prefixed_pieces_at_any_length() {
        for length in (0..300).chain([60_000]) {
            let value = vec![7; length];
            let pieces =
                [b"\x01\0\0\0d\x01\0\0\0k\0", &(length as u32).to_le_bytes()[..], &value].concat();
            assert_eq!(
                DescriptorId::of(b"d", &[Entry::new("k", value)]).0,
                blake3::hash(&pieces).as_bytes()[..16]
            );
        }
    }
}
