//! Lists that are too long for one call.

use crate::server::http::admin::MAX_BODY;

/// Of a call's body. The rest is for the fields around the list.
const MAX_BATCH_BYTES: usize = MAX_BODY - (64 << 10);

/// The server refused one item of a list.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(super) struct BadItem {
    pub index: usize,
    pub cause: String,
}

/// Splits a list into parts that each fit in one call. `size` is an item's length in JSON.
pub(crate) fn split<Item>(
    mut items: &[Item],
    most: usize,
    size: impl Fn(&Item) -> usize,
) -> impl Iterator<Item = &[Item]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = items.iter().take(most).take_while(|item| {
            bytes += size(item) + 1;
            bytes <= MAX_BATCH_BYTES
        });
        let length = fitting.count().max(1);
        items.split_off(..length)
    })
}

/// Says where the item that the server refused came from, if it refused one of `batch`.
pub(crate) fn locate<Item>(
    error: anyhow::Error,
    batch: &[Item],
    place: impl Fn(&Item) -> String,
) -> anyhow::Error {
    match error.downcast_ref().and_then(|bad: &BadItem| batch.get(bad.index)) {
        Some(item) => error.context(place(item)),
        None => error,
    }
}
