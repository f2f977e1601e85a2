//! Counts what a source holds before any of it is built.
//!
//! A few bytes, written or on the wire, can become hundreds in memory, so the limit on a source's
//! size is not enough.

use super::MAX_RULES;

const MAX_REPLACED: usize = 4_000_000;
const MAX_METADATA_VALUES: usize = 10_000_000;
/// Even the smallest mapping takes the memory of about this many scalars.
const VALUES_PER_COLLECTION: usize = 10;

/// Over all files, or all resources of a snapshot.
#[derive(Default)]
pub struct Census {
    pub rules: usize,
    /// Items of `replaces`.
    pub replaced: usize,
    pub metadata_scalars: usize,
    /// Mappings and lists.
    pub metadata_collections: usize,
}

impl Census {
    pub fn check(&self) -> Result<(), String> {
        let metadata = self.metadata_scalars + VALUES_PER_COLLECTION * self.metadata_collections;
        if self.rules > MAX_RULES {
            Err(format!("there may be at most {MAX_RULES} rules"))
        } else if self.replaced > MAX_REPLACED {
            Err(format!("there may be at most {MAX_REPLACED} items of `replaces`"))
        } else if metadata > MAX_METADATA_VALUES {
            Err(format!(
                "all `metadata` may hold at most {MAX_METADATA_VALUES} values, \
                 of which a mapping or list counts as {VALUES_PER_COLLECTION}"
            ))
        } else {
            Ok(())
        }
    }
}
