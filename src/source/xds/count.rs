//! Tallies a resource from its bytes, without allocating.
//!
//! The field numbers are those of `rules.proto` and `google/protobuf/struct.proto`. Counting stops
//! at malformed bytes, where decoding stops too.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::breaks;
use crate::rules::Tally;

/// prost refuses messages that nest deeper.
const DEEPEST: usize = 100;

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

pub fn resource(bytes: &[u8], tally: &mut Tally) {
    walk(Message::Config, bytes, 0, tally);
}

fn walk(message: Message, mut bytes: &[u8], depth: usize, tally: &mut Tally) {
    while depth <= DEEPEST
        && let Some((number, content)) = next_delimited_field(&mut bytes)
    {
        let nested = match (message, number) {
            (Message::Config, 3) | (Message::Rule, 4) => {
                breaks::offer();
                tally.rules += 1;
                Message::Rule
            }
            (Message::Rule, 3) => Message::Limit,
            (Message::Limit, 5) => {
                tally.replaced += 1;
                continue;
            }
            (Message::Rule, 8) | (Message::Value, 5) => {
                tally.metadata_collections += 1;
                Message::Struct
            }
            (Message::Value, 6) => {
                tally.metadata_collections += 1;
                Message::List
            }
            (Message::Struct, 1) => Message::StructEntry,
            (Message::StructEntry, 2) | (Message::List, 1) => Message::Value,
            _ => continue,
        };
        let collections = tally.metadata_collections;
        walk(nested, content, depth + 1, tally);
        // An item that holds no collection is a scalar, even if it holds nothing at all.
        let is_item = matches!(message, Message::Struct | Message::List);
        if is_item && tally.metadata_collections == collections {
            tally.metadata_scalars += 1;
        }
    }
}

fn next_delimited_field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(bytes).ok()?;
        if wire_type == WireType::LengthDelimited {
            let length = usize::try_from(decode_varint(bytes).ok()?).ok()?;
            return Some((number, bytes.split_off(..length)?));
        }
        skip_field(wire_type, number, bytes, DecodeContext::default()).ok()?;
    }
    None
}
