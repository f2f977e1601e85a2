//! Comments with no space before them, as in `key: "user"# note`. YAML forbids them, and the
//! parser of envoyproxy/ratelimit takes them.

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

/// `text` with such comments turned into spaces, so that every offset stays as it was.
///
/// Only the parser knows whether a `#` is inside a scalar, and it stops at the first such comment.
/// So it reads a copy with a space before each suspect.
pub(crate) fn blanked(text: &str) -> String {
    let follows_a_token = |at: &usize| text[..*at].ends_with(['"', '\'', ']', '}', '[', '{', ',']);
    let suspects: Vec<_> =
        text.match_indices('#').map(|(at, _)| at).filter(follows_a_token).collect();
    let (mut spaced, mut copied) = (String::new(), 0);
    for &at in &suspects {
        spaced.extend([&text[copied..at], " "]);
        copied = at;
    }
    spaced.push_str(&text[copied..]);

    let events = Parser::new_from_str(&spaced).map_while(Result::ok);
    let mut scalars = events
        .filter_map(|(event, span)| {
            let Event::Scalar { style, .. } = event else { return None };
            // The added space ends a plain scalar such as `it's'#1`, of which the `#` is a part.
            let is_open = matches!(style, ScalarStyle::Plain { implicit: false, .. });
            Some(span.start.byte_offset()?..span.end.byte_offset()? + usize::from(is_open))
        })
        .peekable();
    let (mut blanked, mut copied) = (String::new(), 0);
    for (added, &at) in suspects.iter().enumerate() {
        let space = at + added;
        while scalars.next_if(|scalar| scalar.end <= space).is_some() {}
        if at >= copied && scalars.peek().is_none_or(|scalar| !scalar.contains(&space)) {
            let length = text[at..].find(['\r', '\n']).unwrap_or(text.len() - at);
            blanked.extend([&text[copied..at], &" ".repeat(length)]);
            copied = at + length;
        }
    }
    blanked + &text[copied..]
}
