//! A row's values, packed so that usual ones need no allocation: freeing on one thread what
//! another has allocated costs as much as a decision.

use smallvec::SmallVec;

/// Stands for the length of a value that is absent. No line is this long.
const ABSENT: u32 = u32::MAX;

/// Each value follows its length.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Values(SmallVec<[u8; 48]>);

impl<T: AsRef<[u8]>> FromIterator<Option<T>> for Values {
    fn from_iter<I: IntoIterator<Item = Option<T>>>(values: I) -> Self {
        let mut packed = SmallVec::new();
        for value in values {
            let value = value.as_ref().map(T::as_ref);
            packed.extend_from_slice(&value.map_or(ABSENT, |it| it.len() as u32).to_le_bytes());
            packed.extend_from_slice(value.unwrap_or_default());
        }
        Self(packed)
    }
}

impl Values {
    pub(super) fn iter(&self) -> Packed<'_> {
        Packed(&self.0)
    }
}

/// Some of a row's values. Equal values are equal bytes.
pub(super) struct Packed<'a>(pub &'a [u8]);

impl Packed<'_> {
    /// Takes the first `count` values, and returns them unless one is absent.
    pub(crate) fn take_present(&mut self, count: usize) -> Option<Self> {
        let all = self.0;
        let present = self.by_ref().take(count).flatten().count();
        (present == count).then(|| Self(&all[..all.len() - self.0.len()]))
    }
}

impl<'a> Iterator for Packed<'a> {
    type Item = Option<&'a [u8]>;

    fn next(&mut self) -> Option<Self::Item> {
        let length;
        (length, self.0) = self.0.split_first_chunk()?;
        let length = Some(u32::from_le_bytes(*length)).filter(|&length| length != ABSENT);
        Some(length.and_then(|length| self.0.split_off(..length as usize)))
    }
}
