//! Counts a resource from its bytes, without allocating.
//!
//! The field numbers are those of `rules.proto` and `google/protobuf/struct.proto`. Counting stops
//! at malformed bytes, where decoding stops too.

use prost::decode_length_delimiter as read_varint;

use crate::rules::Census;

/// prost refuses messages that nest deeper.
const MAX_NESTING: usize = 100;

/// Protobuf's wire types.
const VARINT: usize = 0;
const FIXED_64: usize = 1;
const DELIMITED: usize = 2;
const FIXED_32: usize = 5;

#[derive(Clone, Copy)]
enum Message {
    Config,
    Rule,
    Limit,
    Struct,
    StructEntry,
    List,
    Value,
}

pub fn resource(bytes: &[u8], census: &mut Census) {
    walk(Message::Config, bytes, 0, census);
}

fn walk(message: Message, mut bytes: &[u8], depth: usize, census: &mut Census) {
    while depth <= MAX_NESTING
        && let Some((number, content)) = next_delimited_field(&mut bytes)
    {
        let nested = match (message, number) {
            (Message::Config, 3) | (Message::Rule, 4) => {
                census.rules += 1;
                Message::Rule
            }
            (Message::Rule, 3) => Message::Limit,
            (Message::Limit, 5) => {
                census.replaced += 1;
                continue;
            }
            (Message::Rule, 8) | (Message::Value, 5) => {
                census.metadata_collections += 1;
                Message::Struct
            }
            (Message::Value, 6) => {
                census.metadata_collections += 1;
                Message::List
            }
            (Message::Struct, 1) => Message::StructEntry,
            (Message::StructEntry, 2) | (Message::List, 1) => Message::Value,
            _ => continue,
        };
        let collections = census.metadata_collections;
        walk(nested, content, depth + 1, census);
        // An item that holds no collection is a scalar, even if it holds nothing at all.
        let is_item = matches!(message, Message::Struct | Message::List);
        if is_item && census.metadata_collections == collections {
            census.metadata_scalars += 1;
        }
    }
}

/// The next field that has a length: its number and content. It skips the other wire types.
pub(crate) fn next_delimited_field<'a>(bytes: &mut &'a [u8]) -> Option<(usize, &'a [u8])> {
    loop {
        let key = read_varint(&mut *bytes).ok()?;
        let length = match key & 7 {
            VARINT => read_varint(&mut *bytes).map(|_| 0).ok()?,
            FIXED_64 => 8,
            DELIMITED => read_varint(&mut *bytes).ok()?,
            FIXED_32 => 4,
            // Fields inside a group are counted like any other, which can only count too many.
            _ => 0,
        };
        let content = bytes.split_off(..length)?;
        if key & 7 == DELIMITED {
            return Some((key >> 3, content));
        }
    }
}
