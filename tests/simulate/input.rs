//! Input as people save it gives the same rows, or a message that names the cause.

use tollbar::tools::simulate::{Mapping, Row, read_rows};

const START: u64 = 1_773_482_400_000_000;

fn rows(input: impl AsRef<[u8]>) -> Result<Vec<Row>, String> {
    let mapping = Mapping {
        descriptors: vec!["user".parse().unwrap()],
        cost_column: Some("cost".into()),
        ..Mapping::default()
    };
    let rows: anyhow::Result<Vec<_>> =
        read_rows(input.as_ref(), &mapping).and_then(Iterator::collect);
    Ok(rows.map_err(|it| it.to_string())?.into_iter().flatten().collect())
}

fn row(offset: u64, user: Option<&'static str>, cost: u64) -> Row {
    Row {
        time: START + offset,
        cost: Some(cost),
        duration: None,
        values: [user].into_iter().collect(),
    }
}

const CSV: &str = "time,user,cost\n2026-03-14T10:00:00Z,zoë,1\n2026-03-14T10:00:00.5Z,-,2000\n";
const JSON: &str = r#"{"start_time":"2026-03-14T10:00:00Z","user":"zo\u00eb","cost":1,"x":{"user":0}}
{"cost":"2000","user":null,"start_time":1773482400.5}
"#;

#[test]
fn untidy_files_give_the_same_rows() {
    let mut inputs = vec![
        CSV.replace(',', ";"),
        CSV.replace(',', "\t"),
        CSV.replace(',', " | "),
        CSV.replace(",-,", ",,"),
        CSV.replace('\n', ",\n,,,\n"),
        CSV.replace("time,user", "\"Start Time\",USER "),
        CSV.replace(",1\n", ",1.0\n").replace("2000", "2e3"),
        format!("sep=,\nTraffic, March\n\nDate,2026-03-15\n{CSV}"),
        JSON.replace("\"user\":null,", ""),
        JSON.replace("null", "\"-\""),
        format!(
            "starting\n{{\n  \"a\": 1\n}}\n{{\"time\":1773482400,\"msg\":\"up\"}}\n{JSON}stopping"
        ),
        CSV.replace("time,", "Date,Time,")
            .replace('T', ",")
            .replace(",,ime", ",Time")
            .replace('Z', ""),
        CSV.replace("time,", "day,time,").replace("2026-03-14T", "14.03.2026,").replace('Z', ""),
    ];
    for clean in [CSV, JSON] {
        inputs.extend(["\n", "\r\n", "\r", "\n \n\n"].map(|end| clean.replace('\n', end)));
        inputs.push(format!("\u{feff}{}", clean.trim_end()));
    }
    for input in inputs {
        assert_eq!(
            rows(&input),
            Ok(vec![row(0, Some("zoë"), 1), row(500_000, None, 2000)]),
            "{input}"
        );
    }
}

#[test]
fn a_bad_row_is_named_by_its_line_under_any_line_end() {
    let csv = format!("Title\n\n{CSV}\n1773482401,\"two\nlines\",1\n\n");
    for (before, bad, message) in [
        (&*csv, "soon,ann,1", "line 10: the time `soon` is not in a known form"),
        (&csv, "soon,\"a\nb\",1\n", "line 10: the time `soon`"),
        (&csv, ",ann,1\n", "line 10: no time"),
        (&csv, "1773482401,ann\n", "line 10: the header has 3 columns, and this row has 2"),
        (&csv, "1773482401,ann,1,000\n", "line 10: the header has 3 columns, and this row has 4"),
        (&csv, "1773482401,ann,2.000\n", "line 10: the cost `2.000` is not a whole number"),
        (&csv, "1773482401,ann,-1\n", "line 10: the cost `-1`"),
        (&csv, "1773482401,ann,\"1\n1773482402,bob,1\n", "line 10: a quote is never closed"),
        (JSON, "\n{\"start_time\":", "line 4: not a JSON object on one line"),
        ("starting\n{\"start_time\n", JSON, "line 2: not a JSON object"),
    ] {
        for end in ["\n", "\r\n", "\r"] {
            let error = rows(format!("{before}{bad}").replace('\n', end)).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
    }
}

#[test]
fn unusable_input_names_the_cause() {
    let utf16: Vec<u8> = CSV.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (input, message) in [
        (Vec::new(), "the input is empty"),
        (utf16, "save it as UTF-8"),
        (format!("[{JSON}]").into(), "a JSON array"),
        (CSV.replace("user", "usr").into(), "KEY=COLUMN); line 1 has: time, usr, cost"),
        (CSV.replace("cost", "cost,User").into(), "two columns are called `user`"),
        (JSON.replace("user", "usr").into(), "no row has a field `user`"),
        (JSON.replace("start_time", "when").into(), "no row has a field `start_time`"),
        (JSON.replace('{', "{\n").into(), "not one object a line"),
        (CSV.replace("2026-03-14T", "").into(), "has no date: name its column with --date"),
        ("Mar 14 10:00:00 haproxy[1]: up\n".into(), "describe the lines with --log-format"),
        (vec![b'x'; 17 << 20], "longer than 16 MiB"),
    ] {
        let error = rows(input).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}
