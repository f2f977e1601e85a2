//! Random changes to seeds, of the kinds that parsers get wrong.

use fastrand::Rng;

const NUMBERS: [&str; 12] = [
    "0",
    "-1",
    "0.0000001",
    "31",
    "9999",
    "4294967296",
    "1125899906842624",
    "9223372036854775807",
    "18446744073709551615",
    "99999999999999999999999999999999999999999",
    "1e308",
    "",
];
const MARKS: &str = "\n\r\t\0 \"'\\%(){}[]:;,.=?#&*|-+/é\u{feff}\u{2028}😀";

/// One of the seeds, with a few changes.
pub fn mutant(seeds: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut bytes = random.choice(seeds).unwrap().clone();
    for _ in 0..random.usize(1..=3) {
        let start = random.usize(..=bytes.len());
        let up_to = |length: usize| start..bytes.len().min(start + length);
        let (range, new) = match random.u8(..16) {
            0..3 => (up_to(1), vec![random.u8(..)]),
            3..5 => (up_to(1), vec![bytes.get(start).unwrap_or(&0) ^ 1 << random.u8(..8)]),
            5..7 => (up_to(random.usize(1..16)), Vec::new()),
            7 => (up_to(bytes.len()), Vec::new()),
            8..11 => {
                let mark = random.choice(MARKS.chars().collect::<Vec<_>>()).unwrap();
                (up_to(random.usize(..2)), mark.to_string().into())
            }
            11..13 => {
                let other = random.choice(seeds).unwrap();
                let piece = other.iter().skip(random.usize(..=other.len()));
                (up_to(0), piece.take(random.usize(..64)).copied().collect())
            }
            _ => {
                let from = start + bytes[start..].iter().position(u8::is_ascii_digit).unwrap_or(0);
                let digits = bytes[from..].iter().take_while(|it| it.is_ascii_digit()).count();
                (from..from + digits, random.choice(NUMBERS).unwrap().into())
            }
        };
        bytes.splice(range, new);
    }
    bytes
}
