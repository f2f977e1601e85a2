//! Counts the work of matching in steps, which neither a clock nor a cache affects.
//!
//! A step is what a DFA takes to read one byte. Everything else is priced against that, by how
//! long it takes on a value that was made to be slow.

/// The steps that are left.
#[derive(Debug)]
pub(crate) struct Work(pub usize);

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct OutOfWork;

impl Work {
    #[inline]
    pub(crate) fn spend(&mut self, steps: usize) -> Result<(), OutOfWork> {
        self.0 = self.0.checked_sub(steps).ok_or(OutOfWork)?;
        Ok(())
    }
}
