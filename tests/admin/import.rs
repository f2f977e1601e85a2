//! `tollbar clients import` and `export`.

use super::saas::{Saas, customers};
use super::*;

#[track_caller]
fn assert_totals(printed: &str, totals: &str) {
    assert_eq!(printed.lines().last(), Some(totals), "{printed}");
}

#[test]
fn an_import_writes_what_changed_and_prunes_only_what_imports_made() {
    let saas = Saas::start();
    saas.output("set edge org=manual --rate 7/month");
    let printed = saas.import(customers(2_500), "");
    assert!(printed.starts_with("added edge org=org0: monthly set to 10 per month\n"), "{printed}");
    assert!(printed.ends_with("and 2400 more\n2500 added, 0 changed, 0 removed, 0 unchanged\n"));
    assert_eq!(saas.json("clients list").as_array().unwrap().len(), 2_501);

    let fewer = customers(2).replace("11/month", "1/month");
    let totals = "0 added, 1 changed, 2498 removed, 1 unchanged";
    let dry_run = saas.import(&fewer, "--prune --dry-run");
    assert_totals(&dry_run, &format!("{totals} (a dry run, so nothing was written)"));
    assert_totals(&saas.import(&fewer, "--prune"), totals);
    assert_eq!(saas.output("clients list").lines().count(), 3);
    assert_eq!(saas.admitted(2, "plan=pro,org=org1,api_key=a"), 1);

    saas.fails(&format!("clients import --prune {}", saas.file(customers(0))), "no rows");
    saas.fails(&format!("clients import --prune {}", saas.file("")), "empty");
}

#[test]
fn a_bad_row_changes_nothing_and_names_its_line() {
    let saas = Saas::start();
    for (row, cause) in [
        ("edge,org=x,montly,5/month", "line 2102: no limit is named montly"),
        ("edge,org=x,monthly,", "line 2102: a limit needs `rate`"),
        ("edge,org=x,monthly,1,000/month", "line 2102: the header has 4 columns"),
        ("\nedge,\"org=x,monthly,5/month", "line 2103: a quote is never closed"),
        (",org=x,monthly,5/month", "line 2102: the domain is missing"),
        ("edge,\"plan=pro,org=org1,api_key=k\",,5/month", "lines 3 and 2102"),
    ] {
        saas.fails(&format!("clients import {}", saas.file(customers(2_100) + row)), cause);
    }
    assert_eq!(saas.json("clients list"), json!([]));
}

#[test]
fn a_file_reads_the_same_however_a_spreadsheet_saved_it() {
    let saas = Saas::start();
    saas.import("domain,descriptor,rate,starts_on\nedge,org=é,1000000/month,3\n", "");
    let semicolons = "\u{feff}Plans;;;\r\n\r\n Rate ;DOMAIN;Descriptor;Starts On\r\n;;;\r\n\
                      1.000.000/month;edge ;org=é;3,00\r\n";
    let tabs = "\u{feff}domain\tdescriptor\trate\tstarts_on\redge\torg=é\t1,000,000/month\t3";
    let utf16: Vec<_> = tabs.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let quoted = "domain,descriptor,rate,starts_on,name\nedge,org=é,\"1,000,000/month\",3,Acme\n";
    for content in [semicolons.as_bytes(), &utf16, quoted.as_bytes()] {
        assert_totals(&saas.import(content, ""), "0 added, 0 changed, 0 removed, 1 unchanged");
    }
}

#[test]
fn what_export_writes_imports_as_unchanged_and_restores_another_server() {
    let saas = Saas::start();
    let long = format!("user={}", "x".repeat(3_000));
    for line in [
        "set edge org=acme --rate 9/month --timezone Asia/Tokyo --starts-on 3 --reason ==1+1",
        "set edge org=other --rate 9/month --reason '=quoted",
        &format!("set edge api_key={SECRET} --rate 4/day --burst 5 --for 7d"),
        &format!("block edge {long}"),
        &format!("block edge {} --for 1h", AWKWARD.replace(' ', ";")),
        "block edge @bot=1",
        "grant edge org=acme 10",
        "lift edge user=1 --for 1h",
    ] {
        saas.output(line);
    }
    let exported = saas.output("clients export");
    assert!(!exported.contains(SECRET), "{exported}");
    assert!(["'==1+1", "''=quoted", "'@bot=1"].iter().all(|cell| exported.contains(cell)));
    let unchanged = "0 added, 0 changed, 0 removed, 8 unchanged";
    assert_totals(&saas.import(&exported, "--prune"), unchanged);
    let saas = saas.kill_and_restart();
    assert_totals(&saas.import(&exported, ""), unchanged);

    let other = Saas::start();
    assert_totals(&other.import(&exported, ""), "8 added, 0 changed, 0 removed, 0 unchanged");
    assert_totals(&other.import(&exported, ""), unchanged);
    assert_eq!(other.admitted(6, &format!("api_key={SECRET}")), 5);
    assert_eq!(other.admitted(1, &long), 0);
    let edited = exported.replace("4/day", "6/day");
    assert_totals(&other.import(edited, ""), "0 added, 1 changed, 0 removed, 7 unchanged");
}

#[test]
fn a_first_day_without_a_time_zone_is_unchanged_after_a_restart() {
    let (saas, file) = (Saas::start(), "domain,descriptor,rate,starts_on\nedge,org=a,9/month,3");
    saas.import(file, "");
    let printed = saas.kill_and_restart().import(file, "");
    assert_totals(&printed, "0 added, 0 changed, 0 removed, 1 unchanged");
}

#[test]
fn a_row_keeps_its_end_and_is_left_out_once_that_has_passed() {
    let saas = Saas::start();
    let old =
        "kind,domain,descriptor,units,grant_id,until\ngrant,edge,org=a,5,g,2020-02-01T00:00:00Z";
    assert!(saas.import(old, "").ends_with("0 unchanged, 1 left out as expired\n"));
    assert_eq!(saas.json("clients list"), json!([]));

    let timed = "domain,descriptor,rate,until\nedge,user=1,5/d,2100-01-01T09:00:00+09:00";
    saas.import(timed, "");
    assert_totals(&saas.import(timed, ""), "0 added, 0 changed, 0 removed, 1 unchanged");
    assert_eq!(saas.json("clients list")[0]["until"], "2100-01-01T00:00:00Z");
}

#[test]
fn a_dry_run_notices_too_many_lifts_across_its_calls() {
    let saas = Saas::start();
    let kind = |user| if user % 3 == 0 { "lift" } else { "block" };
    let rows = (0..3_003).map(|user| format!("{},edge,user={user},1h\n", kind(user)));
    let file = saas.file(format!("kind,domain,descriptor,for\n{}", rows.collect::<String>()));
    saas.fails(&format!("clients import {file} --dry-run"), "1000 lifts");
}
