//! What a damaged state file still gives.

use std::ops::Range;

use tollbar::algorithm::{Now, SECOND};
use tollbar::store::memory::Table;
use tollbar::store::memory::state_file::{self, LoadError};

use super::{Buckets, DESCRIPTORS, RULES, block, buckets, fixture, header, saved};
use crate::behaviour::world::{START, Store};

const HEADER_BYTES: usize = 36;

#[test]
fn any_cut_or_changed_byte_of_a_state_file_is_noticed() {
    let file = saved();
    let read = |file: &[u8]| state_file::read(&Table::new(100), Now::at(START), file);
    for at in 0..file.len() {
        assert!(matches!(read(&file[..at]), Err(LoadError::Damaged(_))), "cut at {at}");
        let mut changed = file.clone();
        changed[at] ^= 0x40;
        assert!(read(&changed).is_err(), "changed at {at}");
        changed[at..].fill(0);
        assert!(changed == file || read(&changed).is_err(), "zeros from {at}");
    }
}

/// The buckets that a file gives, and whether it is damaged.
fn salvaged(file: &[u8]) -> (Buckets, bool) {
    let table = Table::new(5_000);
    let loaded = state_file::read(&table, Now::at(START + 400 * SECOND), file);
    assert!(matches!(loaded, Ok(()) | Err(LoadError::Damaged(_))), "{loaded:?}");
    (buckets(&table), loaded.is_err())
}

/// Where each block of records lies.
fn blocks(file: &[u8]) -> Vec<Range<usize>> {
    let block_at = |start: usize| {
        let length = u32::from_le_bytes(*file[start..].first_chunk()?) as usize;
        (length > 0).then_some(start..start + length + 8)
    };
    std::iter::successors(block_at(HEADER_BYTES), |last| block_at(last.end)).collect()
}

/// Whole blocks that overlap `damage` are left out.
fn without_blocks(file: &[u8], damage: Range<usize>) -> Vec<u8> {
    let mut rest = file.to_vec();
    for block in blocks(file).into_iter().rev() {
        if block.start < damage.end && damage.start < block.end {
            rest.drain(block);
        }
    }
    rest
}

/// A fixture with a block for each record, and clocks that differ as after a step of the wall clock.
fn in_small_blocks(version: u32) -> Vec<u8> {
    let (fixture, kind_at) = (fixture(version), if version == 1 { 27 } else { 32 });
    let mut file = header(version, Now { steady: START + 360 * SECOND, wall: START + SECOND });
    for whole in blocks(&fixture) {
        let mut records = &fixture[whole.start + 4..whole.end - 4];
        while let Some(&kind) = records.get(kind_at) {
            let length = kind_at + 9 + if kind == 0 { 16 } else { 8 * usize::from(kind) };
            file.extend(block(version, records.split_off(..length).unwrap()));
        }
    }
    [file, block(version, &[])].concat()
}

#[test]
fn any_flipped_bit_costs_only_the_block_that_it_is_in() {
    for version in [1, 2] {
        let file = in_small_blocks(version);
        let (all, is_damaged) = salvaged(&file);
        assert!(!is_damaged && all.len() >= DESCRIPTORS.len() && all.len() == blocks(&file).len());
        for at in 0..file.len() {
            let expected = (salvaged(&without_blocks(&file, at..at + 1)).0, true);
            assert!(expected.0.len() >= all.len() - 1);
            for bit in 0..8 {
                let mut flipped = file.clone();
                flipped[at] ^= 1 << bit;
                assert_eq!(salvaged(&flipped), expected, "version {version}, byte {at}, bit {bit}");
            }
        }
    }
}

#[test]
fn a_lost_sector_costs_only_the_small_blocks_that_it_touches() {
    let (world, mut file) = (Store(None).world(RULES), Vec::new());
    (0..500).for_each(|client| assert!(world.ask(&format!("fixed={client}")).is_ok()));
    state_file::write(world.limiter.store().table(), Now::at(START), &mut file, || {}).unwrap();
    for start in (0..file.len()).step_by(2_048) {
        let (sector, mut damaged) = (start..file.len().min(start + 512), file.clone());
        damaged[sector.clone()].fill(0);
        let (expected, _) = salvaged(&without_blocks(&file, sector));
        assert!(expected.len() >= 500 - 2 * 84, "{}", expected.len());
        assert_eq!(salvaged(&damaged), (expected, true), "from {start}");
    }
}

#[test]
fn the_search_for_a_block_gets_through_bytes_that_all_look_like_long_ones() {
    // Summing each of these blocks anew would read 500 GB.
    const CLAIMED: u32 = 8 << 20;
    let decoys = [CLAIMED.to_le_bytes().repeat(1 << 16), block(1, &[])].concat();
    let (file, padding) = (fixture(1), block(1, &vec![0xff; CLAIMED as usize]));
    let (header, records) = file.split_at(HEADER_BYTES);
    let damaged = [header, &decoys, &padding, records].concat();
    assert_eq!(salvaged(&damaged), (salvaged(&file).0, true));
}
