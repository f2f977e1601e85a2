//! Clients' bytes as text that is safe to show.

use std::borrow::Cow;
use std::fmt::Write;

use crate::descriptor::Entry;

const MAX_ECHO: usize = 1024;
/// A key that holds one of these anywhere names a secret.
const SECRET_WORDS: [&str; 23] = [
    "accesskey",
    "apikey",
    "appkey",
    "authentication",
    "authkey",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "functionskey",
    "jwt",
    "licensekey",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "secret",
    "sessid",
    "sessionid",
    "sessionkey",
    "signature",
    "subscriptionkey",
    "token",
];
/// These count only as a key's last word: `x-auth` is a secret, and `author` and `auth_type` not.
const SECRET_LAST_WORDS: [&str; 5] = ["auth", "otp", "pwd", "session", "sid"];
const MASK_DIGITS: usize = 8;

/// Valid UTF-8 of at most 1 KB, with invalid bytes and control characters as `\xNN`.
pub(crate) fn escaped(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes[..bytes.len().min(MAX_ECHO + 3)].utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() {
                let _ = write!(text, "\\x{:02x}", u32::from(character));
            } else {
                text.push(character);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text.truncate(text.floor_char_boundary(MAX_ECHO));
    text
}

/// Whether values under `key` are likely to be credentials: `api_key`, `X-Auth-Token`, and so on.
pub(crate) fn names_a_secret(key: &[u8]) -> bool {
    let letters: String = (key.iter().take(MAX_ECHO))
        .filter(|byte| byte.is_ascii_alphanumeric())
        .map(|byte| char::from(byte.to_ascii_lowercase()))
        .collect();
    let last_word = key.rsplit(|byte| !byte.is_ascii_alphanumeric()).next().unwrap_or_default();
    SECRET_WORDS.iter().any(|word| letters.contains(word))
        || SECRET_LAST_WORDS.iter().any(|word| last_word.eq_ignore_ascii_case(word.as_bytes()))
}

/// The short hash that stands for a secret.
pub fn mask(value: &[u8]) -> String {
    format!("#{}", &blake3::hash(value).to_hex()[..MASK_DIGITS])
}

pub(crate) fn is_a_mask(value: &[u8]) -> bool {
    let hash = value.strip_prefix(b"#").unwrap_or_default();
    hash.len() == MASK_DIGITS && hash.iter().all(u8::is_ascii_hexdigit)
}

/// Whether a value is shown as its [`mask`].
pub(crate) fn hides(key: &[u8], value: &[u8], is_secret_key: bool) -> bool {
    // Envoy Gateway repeats a route's name as key and value, and that name may hold any word.
    is_secret_key && !value.is_empty() && key != value
}

/// A value for metrics and logs: its [`mask`] under a secret key, else [`escaped`].
pub(crate) fn masked_if(key: &[u8], value: &[u8], is_secret_key: bool) -> String {
    if hides(key, value, is_secret_key) { mask(value) } else { escaped(value) }
}

/// Goes by the key's name alone. Where there are rules, `RuleSet::mask` knows better.
pub fn masked(key: &[u8], value: &[u8]) -> String {
    masked_if(key, value, names_a_secret(key))
}

/// Control characters, spaces other than the plain one, and zero-width and direction marks.
pub(crate) fn is_invisible(character: char) -> bool {
    // After a letter, an accent is not escaped.
    character.is_control()
        || (!character.is_ascii() && format!("a{character}").escape_debug().count() > 2)
}

/// Whether a reader sees `character` for what it is, so that no client can pass for another. An
/// accent or a vowel sign needs a letter to stand on.
pub(crate) fn is_legible(character: char, follows_a_letter: bool) -> bool {
    // Unicode counts these among the accents, though they draw nothing.
    let is_blank_mark = matches!(
        character,
        '\u{34f}' | '\u{17b4}'..='\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{fe00}'..='\u{fe0f}' | '\u{e0100}'..='\u{e01ef}'
    );
    let stands_alone = character.is_ascii() || character.escape_debug().len() == 1;
    !is_invisible(character) && !is_blank_mark && (stands_alone || follows_a_letter)
}

/// `key=value,key=value` with [`masked`] values.
pub(crate) fn masked_entries(entries: &[Entry]) -> String {
    joined(entries, |entry| masked(&entry.key, &entry.value))
}

/// `key=value,key=value` with secrets shown.
pub(crate) fn escaped_entries(entries: &[Entry]) -> String {
    joined(entries, |entry| escaped(&entry.value))
}

fn joined(entries: &[Entry], value: impl Fn(&Entry) -> String) -> String {
    let pair = |entry: &Entry| format!("{}={}", escaped(&entry.key), value(entry));
    entries.iter().map(pair).collect::<Vec<_>>().join(",")
}

/// A name that is safe inside a quoted header parameter: Envoy copies it there unchecked.
pub(crate) fn header_safe(name: &str) -> Cow<'_, str> {
    let is_unsafe =
        |character: char| !(' '..='~').contains(&character) || "\"\\".contains(character);
    if name.contains(is_unsafe) { name.replace(is_unsafe, "_").into() } else { name.into() }
}

/// `1 rule` or `2 rules`.
pub fn counted(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_become_short_printable_text() {
        assert_eq!(escaped(b"a\xff\0\r\n\xc3\xa9"), "a\\xff\\x00\\x0d\\x0aé");
        assert_eq!(escaped("é".repeat(30_000).as_bytes()), "é".repeat(512));
        assert_eq!(escaped(&[0xff; 60_000]).len(), MAX_ECHO);
    }

    #[test]
    fn secrets_are_hashed_under_any_spelling_of_their_key() {
        for key in [
            "api_key",
            "X-API-Key",
            "apiKey",
            "auth_token",
            "Authorization",
            "db.password",
            "cookie",
            "session_id",
            "JSESSIONID",
            "jwt",
            "bearer",
            "credential",
            "x-access-key",
            "Ocp-Apim-Subscription-Key",
            "x-auth",
            "session",
        ] {
            let shown = masked(key.as_bytes(), b"hunter2");
            assert!(shown.starts_with('#') && shown.len() == 9, "{key}: {shown}");
        }
        for key in ["user", "generic_key", "author", "authority", "auth_type", "inside", "key"] {
            assert_eq!(masked(key.as_bytes(), b"ann"), "ann", "{key}");
        }
        assert_eq!(masked(b"route/token-api", b"route/token-api"), "route/token-api");
    }

    #[test]
    fn a_mark_is_legible_on_a_letter_unless_it_draws_nothing() {
        for mark in ['\u{301}', '\u{e39}', '\u{94d}'] {
            assert!(is_legible(mark, true) && !is_legible(mark, false));
        }
        for hidden in ['\n', '\u{a0}', '\u{200c}', '\u{202e}', '\u{34f}', '\u{fe0f}', '\u{e0041}'] {
            assert!(!is_legible(hidden, true), "{hidden:?}");
        }
    }

    #[test]
    fn names_cannot_break_out_of_a_header() {
        assert_eq!(header_safe("a\"\r\nb: é"), "a___b: _");
    }
}
