//! A long text, such as a scrape of 100,000 rules, in pieces. Growing or sending it whole would
//! keep a core from calls for milliseconds.

const PIECE_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct Page {
    full: Vec<String>,
    last: String,
}

impl Page {
    /// Where to write the next few lines.
    pub fn end(&mut self) -> &mut String {
        if self.last.len() >= PIECE_BYTES {
            self.full.push(std::mem::take(&mut self.last));
        }
        &mut self.last
    }

    pub fn append(&mut self, more: Self) {
        self.full.push(std::mem::replace(&mut self.last, more.last));
        self.full.extend(more.full);
    }

    pub fn into_pieces(mut self) -> Vec<String> {
        self.full.push(self.last);
        self.full
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_are_short_and_add_up_to_the_text() {
        let lines: Vec<_> = (0..100_000).map(|number| format!("{number}\n")).collect();
        let mut halves = [Page::default(), Page::default()];
        for (at, line) in lines.iter().enumerate() {
            *halves[2 * at / lines.len()].end() += line;
        }
        let [mut page, more] = halves;
        page.append(more);
        let pieces = page.into_pieces();
        assert!(pieces.iter().all(|piece| piece.len() < 3 * PIECE_BYTES));
        assert_eq!(pieces.concat(), lines.concat());
    }
}
