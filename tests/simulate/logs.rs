//! Access logs as servers write them, and as container tools hand them over.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use tollbar::tools::simulate::{Mapping, Row, read_rows};

use super::Desk;

/// Each has one request at 10:00:00 UTC, from 192.0.2.1 for `/cart`.
const LINES: [&str; 10] = [
    r#"[2026-03-14T10:00:00.000Z] "GET /cart HTTP/1.1" 200 - 0 61 3 2 "6.6.6.6,192.0.2.1" "curl" "id" "shop" "10.0.0.2:80""#,
    r#"[2026-03-14T10:00:00.000Z] "GET /cart HTTP/2" 429 RL 0 0 0 - "192.0.2.1" "-" "id" "shop" "-" "added" 7"#,
    ISTIO,
    NGINX,
    r#"192.0.2.1 - - [14/Mar/2026:10:00:00 +0000] "GET /cart HTTP/1.1" 200 612 "-" "curl" "6.6.6.6""#,
    r#"192.0.2.1 - ann [14/Mar/2026:03:00:00 -0700] "GET /cart HTTP/1.0" 304 -"#,
    r#"6.6.6.6, 192.0.2.1 - - [14/Mar/2026:10:00:00 +0000] "GET /cart HTTP/1.1" 200 6 "-" "a \"b\"""#,
    r#"shop.test:443 192.0.2.1 - - [14/Mar/2026:10:00:00 +0000] "GET /cart HTTP/1.1" 200 6 "-" "curl""#,
    r#"{"start_time":"2026-03-14T10:00:00.000Z","path":"/cart","x_forwarded_for":"6.6.6.6, 192.0.2.1:70"}"#,
    r#"{"httpRequest":{"status":200,"remoteIp":"192.0.2.1"},"path":"/cart","timestamp":"2026-03-14T10:00:00Z"}"#,
];
const ISTIO: &str = r#"[2026-03-14T10:00:00.000Z] "GET /cart HTTP/1.1" 200 - via_upstream - "-" 0 135 4 4 "6.6.6.6" "curl/8" "id" "shop:80" "10.0.0.2:80" inbound|80|| 127.0.0.6:41854 10.0.0.2:80 192.0.2.1:37652 outbound_.80_._.shop default"#;
const NGINX: &str = r#"192.0.2.1 - - [14/Mar/2026:11:00:00 +0100] "GET /cart HTTP/1.1" 200 612 "-" "Mozilla/5.0 (X11)""#;

const MESSAGES: [&str; 5] = [
    "2026-03-14T09:59:00.379601Z\tinfo\txdsproxy\tconnected",
    r#"[2026-03-14 09:59:00.379][1][info][main] [source/server/server.cc:9] "starting" now"#,
    "/docker-entrypoint.sh: Configuration complete; ready for start up",
    "2026/03/14 09:59:00 [notice] 1#1: start worker processes",
    "[Sat Mar 14 09:59:00.1 2026] [mpm_event:notice] [pid 1] AH00489: resuming normal operations",
];

fn mapping(descriptor: &str) -> Mapping {
    Mapping { descriptors: vec![descriptor.parse().unwrap()], ..Mapping::default() }
}

fn read(log: impl AsRef<[u8]>, mapping: &Mapping) -> Result<Vec<Option<Row>>, String> {
    read_rows(log.as_ref(), mapping).and_then(Iterator::collect).map_err(|it| it.to_string())
}

fn request(values: &[&str]) -> Option<Row> {
    let values = values.iter().map(|&value| Some(value).filter(|&it| it != "-")).collect();
    Some(Row { time: 1_773_482_400_000_000, values, ..Row::default() })
}

const STAMP: &str = "2026-03-14T10:00:07.123456789Z";

fn docker(log: &str) -> String {
    format!(r#"{{"log":{},"stream":"stdout","time":"{STAMP}"}}"#, json!(log))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_format_reads_the_same_behind_every_prefix_and_among_messages() {
    let wrappings: [fn(&str) -> String; 8] = [
        |line| line.into(),
        |line| format!("{STAMP} {line}"),
        |line| format!("{STAMP} stdout F {line}"),
        |line| format!("[pod/envoy-5d8/envoy] {line}"),
        |line| format!("[pod/envoy-5d8/envoy] {STAMP} {line}"),
        |line| format!("envoy-1   | {line}"),
        |line| format!("envoy-1 | {STAMP} {line}"),
        |line| docker(&format!("{line}\n")),
    ];
    let (mapping, row) = (mapping("remote_address,path"), request(&["192.0.2.1", "/cart"]));
    let part = [vec![None; MESSAGES.len()], vec![row]].concat();
    for line in LINES {
        for wrap in wrappings {
            let log: String =
                MESSAGES.iter().chain([&line]).map(|line| wrap(line) + "\n").collect();
            let expected = Ok([&part[..], &part[..]].concat());
            assert_eq!(read(log.repeat(2), &mapping), expected, "{log}");
            assert_eq!(read(gzip(&log).repeat(2), &mapping), expected, "{log}");
        }
    }
}

#[test]
fn a_line_that_the_runtime_split_is_joined() {
    let (start, end) = NGINX.split_at(5);
    let cri = [("F", NGINX), ("P", start), ("F", end)]
        .map(|(tag, text)| format!("{STAMP} stdout {tag} {text}"));
    let docker = [&format!("{NGINX}\n"), start, &format!("{end}\n")].map(docker);
    let mapping = mapping("remote_address");
    for lines in [cri, docker] {
        assert_eq!(read(lines.join("\n"), &mapping), Ok(vec![request(&["192.0.2.1"]); 2]));
        assert_eq!(
            read(lines[..2].join("\n"), &mapping),
            Err("line 2: the line is cut short".into())
        );
    }
}

#[test]
fn what_a_client_sends_cannot_shift_the_fields() {
    let istio =
        [ISTIO.into(), ISTIO.replace("curl/8", r#"a" "b" c"#), ISTIO.replace("\"id\"", "\"i\"d\"")];
    let rows = read(istio.join("\n"), &mapping("remote_address,authority,route_name"));
    assert_eq!(rows, Ok(vec![request(&["192.0.2.1", "shop:80", "default"]); 3]));

    let odd = |request_line| NGINX.replace("GET /cart HTTP/1.1", request_line);
    let log = [NGINX.into(), odd("-"), odd(r"\x16\x03"), odd(r#"GET /a\" 1 HTTP/1.1"#)].join("\n");
    let rows = ["/cart", "-", "-", r#"/a\""#].map(|path| request(&[path, "200"]));
    assert_eq!(read(log, &mapping("path,response_code")), Ok(rows.into()));
}

#[test]
fn a_format_string_describes_any_other_log() {
    let format = r#"%START_TIME(%Y/%m/%d %H:%M:%S)% %REQ(X-FORWARDED-FOR)% 100%% \"%REQ(X-KEY?X-OLD):9%\" %DYNAMIC_METADATA(auth:plan)%\n"#;
    let mapping = Mapping {
        log_format: Some(format.parse().unwrap()),
        trusted_hops: 1,
        ..mapping("remote_address,x-key,plan")
    };
    let log = format!(
        "{}\n2026/03/14 10:00:00 6.6.6.6, 192.0.2.1, 10.0.0.1 100% \"k 1\" pro\n",
        MESSAGES[2]
    );
    assert_eq!(read(log, &mapping), Ok(vec![None, request(&["192.0.2.1", "k 1", "pro"])]));
}

#[test]
fn nested_fields_go_by_their_path() {
    let log = r#"{"ts":1773482400,"user":{"id":7,"org":{"id":"a"}},"id":"no"}
{"user.id":7,"user":{"org":null},"ts":1773482400}"#;
    let rows = read(log, &mapping("user=user.id,org=user.org.id"));
    assert_eq!(rows, Ok(vec![request(&["7", "a"]), request(&["7", "-"])]));
}

#[test]
fn a_json_row_reads_the_same_whatever_row_came_before() {
    let values = [
        r#""a""#,
        r#""\"},\\""#,
        r#""\u00e9""#,
        r#""""#,
        "-1.5e3",
        "null",
        "true",
        r#"{"id":"b"}"#,
        r#"[1,"c"]"#,
    ];
    let mut random = fastrand::Rng::with_seed(5);
    let mut line = || {
        let [other, user, org] = [(); 3].map(|()| values[random.usize(..values.len())]);
        let (key, space) =
            (["user", "user", "usr"][random.usize(..3)], [" ", "", ""][random.usize(..3)]);
        format!(
            r#"{{"x":{other},"{key}"{space}:{user},"org":{{"id":{org}}},"User":0,"ts":1773482400}}"#
        )
    };
    let mapping = mapping("user,org=org.id");
    for _ in 0..2000 {
        let lines = [line(), line()];
        // After a row with other fields, it is the parser that reads it.
        let parsed = read(format!("{{\"ts\":1773482400}}\n{}", lines[1]), &mapping).unwrap();
        assert_eq!(read(lines.join("\n"), &mapping).unwrap()[1], parsed[1], "{lines:?}");
    }
    let whole = line();
    for cut in 2..whole.len() {
        assert!(read(format!("{whole}\n{}", &whole[..cut]), &mapping).is_err(), "{cut}");
    }
}

#[test]
fn faults_in_a_log_are_named() {
    let error = |log: &[u8], descriptor| read(log, &mapping(descriptor)).unwrap_err();
    let cut = format!("{ISTIO}\n{}", &ISTIO[..100]);
    assert!(
        error(cut.as_bytes(), "path").starts_with("line 2: it stops fitting the log's format at `")
    );
    let bad_time = format!("{ISTIO}\n{}", ISTIO.replace("03-14", "13-14"));
    assert!(error(bad_time.as_bytes(), "path").starts_with("line 2: the time `2026-13-14"));
    let lack = error(NGINX.as_bytes(), "api_key");
    assert!(
        lack.starts_with("no column `api_key`") && lack.contains("user-agent, method"),
        "{lack}"
    );
    let whole = gzip(&format!("{NGINX}\n").repeat(100));
    assert!(read(&whole[..whole.len() - 12], &mapping("path")).is_err());
}

#[test]
fn messages_are_counted_and_a_port_makes_no_new_client() {
    let log = [MESSAGES[0], ISTIO, MESSAGES[0], &ISTIO.replace("37652", "37653")].join("\n");
    let desk = Desk::with(&[("access.log", &log)]);
    for descriptor in ["remote_address", "client=downstream_remote_address"] {
        let text = desk.text(&format!("access.log --rate 1/s -d {descriptor}"));
        assert!(text.starts_with("requests: 2   clients: 1 "), "{text}");
        assert!(text.ends_with("such as start-up messages: 2\n"), "{text}");
    }
}
