use std::time::Duration;

use super::*;
use crate::tools::bench::frames::*;

const OVER_LIMIT: &[u8] = &[0, 0, 0, 0, 2, 0x08, 2];

fn call(number: u64) -> Call {
    Call { number, start: Duration::ZERO, is_measured: true }
}

/// A connection with `calls` open calls, on streams 1, 3, 5 and so on.
fn opened(server_settings: &[(u16, u32)], calls: u64) -> Connection {
    let mut connection = Connection::new(HeaderBlocks::new(Duration::ZERO));
    let mut input = Vec::new();
    settings(&mut input, server_settings);
    connection.receive(&input, &mut Vec::new()).unwrap();
    (0..calls).for_each(|number| connection.send(call(number), (&[], b"body")));
    connection.output.clear();
    connection
}

fn feed(
    connection: &mut Connection,
    kind: u8,
    flags: u8,
    stream: u32,
    payload: &[u8],
) -> Vec<Ending> {
    let (mut input, mut endings) = (Vec::new(), Vec::new());
    Frame { kind, flags, stream, payload }.write(&mut input);
    assert_eq!(connection.receive(&input, &mut endings).unwrap(), input.len());
    endings
}

#[test]
fn a_message_may_be_split_and_padded() {
    let mut connection = opened(&[], 1);
    assert_eq!(feed(&mut connection, DATA, PADDED, 1, &[2, 0, 0, 0, 9, 9]), []);
    assert_eq!(feed(&mut connection, DATA, 0, 1, &OVER_LIMIT[3..]), []);
    let endings = feed(&mut connection, HEADERS, END_STREAM, 1, &[]);
    assert_eq!(endings, [(call(0), Some(CallResult::OverLimit))]);
}

#[test]
fn only_calls_that_the_server_did_not_process_are_given_back() {
    let mut connection = opened(&[], 4);
    let refused = feed(&mut connection, RST_STREAM, 0, 1, &REFUSED_STREAM.to_be_bytes());
    assert_eq!(refused, [(call(0), None)]);
    let reset = feed(&mut connection, RST_STREAM, 0, 3, &CANCEL.to_be_bytes());
    assert_eq!(reset, [(call(1), Some(CallResult::Failed(Failure::Reset)))]);
    assert_eq!(feed(&mut connection, GOAWAY, 0, 0, &[0, 0, 0, 5, 0, 0, 0, 0]), [(call(3), None)]);
    assert!(connection.is_spent() && !connection.is_idle());
}

#[test]
fn the_last_stream_id_is_used_and_then_no_more() {
    let mut connection = opened(&[], 0);
    connection.next_stream = LAST_STREAM;
    assert!(connection.has_room(32));
    connection.send(call(0), (&[], b"body"));
    assert!(connection.is_spent() && !connection.has_room(32));
}

#[test]
fn the_servers_stream_limit_is_kept() {
    assert!(opened(&[(MAX_CONCURRENT_STREAMS, 2)], 1).has_room(32));
    assert!(!opened(&[(MAX_CONCURRENT_STREAMS, 2)], 2).has_room(32));
}

#[test]
fn a_body_waits_for_credit() {
    let mut connection = opened(&[(INITIAL_WINDOW_SIZE, 1)], 1);
    feed(&mut connection, WINDOW_UPDATE, 0, 1, &2u32.to_be_bytes());
    feed(&mut connection, WINDOW_UPDATE, 0, 1, &9u32.to_be_bytes());
    let mut expected = Vec::new();
    data(&mut expected, 1, b"od", false);
    data(&mut expected, 1, b"y", true);
    assert_eq!(connection.output, expected);
}

#[test]
fn pings_are_echoed() {
    let mut connection = opened(&[], 0);
    feed(&mut connection, PING, 0, 0, b"12345678");
    let echo = Frame { kind: PING, flags: ACK, stream: 0, payload: b"12345678" };
    assert_eq!(Frame::split(&connection.output), Some((echo, &[][..])));
}
