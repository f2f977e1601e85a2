//! What `simulate` reads.

use tollbar::tools::simulate::{BadRow, Mapping, read_rows};

fn mapping(keys: &[&str]) -> Mapping {
    let descriptors = keys.iter().map(|key| key.parse().unwrap()).collect();
    Mapping { descriptors, ..Mapping::default() }
}

fn read_to_end(input: &[u8], mapping: &Mapping) {
    let rows = read_rows(input, mapping).into_iter().flatten();
    // Any other error ends the reading, and a damaged gzip stream would repeat it.
    let rows = rows.take_while(|row| row.as_ref().err().is_none_or(|error| error.is::<BadRow>()));
    // Each of up to four columns may add an error at the end, and gzip packs a thousand to one.
    let most = (input.len() + 4) * if input.starts_with(b"\x1f\x8b") { 1_032 } else { 1 };
    assert!(rows.take(most + 1).count() <= most, "reading ends");
}

pub fn table(input: &[u8]) {
    let cost_column = Some("cost".into());
    read_to_end(input, &Mapping { cost_column, ..mapping(&["user", "remote_address"]) });
}

pub fn log(input: &[u8]) {
    read_to_end(input, &mapping(&["remote_address", "path"]));
}

/// The first line is a `--log-format`, and the rest a log.
pub fn template(input: &[u8]) {
    let end = input.iter().position(|&byte| byte == b'\n').unwrap_or(input.len());
    if let Ok(template) = String::from_utf8_lossy(&input[..end]).parse() {
        let (log_format, mapping) = (Some(template), mapping(&["remote_address", "x-key"]));
        read_to_end(&input[end..], &Mapping { log_format, trusted_hops: 1, ..mapping });
    }
}
