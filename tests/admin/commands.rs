//! `tollbar explain` and `tollbar lift`.

use std::fs;

use super::*;
use crate::support::free_address;

#[test]
fn explain_reads_rule_files_without_a_server() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("edge.yaml"), RULES).unwrap();
    let line = "explain --rules edge.yaml edge user=1 plan=free,pth=/search";
    let expected = "\
edge user=1
Limited by the rule user at edge.yaml:3.
  matched  user=1 by key alone at edge.yaml:3
  limit    2 per day, in bursts of up to 2 (token bucket)
           admits at most 4 in any day

edge plan=free,pth=/search
Not limited: matching stopped at entry 2, pth=/search, which no rule at that level takes.
  matched  plan=free by exact value at edge.yaml:9
  nearest  plan_free.path_/search* at edge.yaml:12
  limit    1 per day, in bursts of up to 1 (token bucket)
           admits at most 2 in any day
";
    let nowhere = free_address().to_string();
    assert_eq!(stdout_of(tollbar(&nowhere, line).current_dir(&folder)), expected);
}

#[test]
fn a_server_adds_only_the_state_to_the_offline_explanation() {
    let server = Server::start();
    let explain = || tollbar(&server.admin_url("/"), "explain edge user=1 usr=1");
    assert_eq!(server.admitted(1, "user=1"), 1);
    assert!(stdout_of(&mut explain()).contains("now 1 of 2 left, fresh in "));
    let mut online = json_of(&mut explain());
    let bucket = online[0]["rule"]["limits"][0].as_object_mut().unwrap().remove("bucket");
    assert_eq!(bucket.unwrap()["in_use"], 1);
    assert_eq!(online[0]["standing"].take(), "allowed");
    assert_mentions(&online[0]["headline"].take(), "Allowed now");
    assert_eq!(online, json_of(explain().arg("--rules").arg(server.rules_path())));
}

#[test]
fn lift_list_and_revoke_over_a_unix_socket() {
    let folder = tempfile::tempdir().unwrap();
    let admin = format!("unix:{}", folder.path().join("admin").display());
    let server = Server(Server::builder().flag("--admin", &admin).start());

    let lifted = server.output(&format!("lift edge api_key={SECRET} --for 90m --reason migration"));
    assert!(lifted.starts_with("lifted edge api_key=#") && lifted.contains("1h 30m"), "{lifted}");
    assert_eq!(server.admitted(4, &format!("api_key={SECRET}")), 4);
    let listed = server.output("lift --list");
    assert!(listed.ends_with("(migration)\n") && !listed.contains(SECRET), "{listed}");
    assert_eq!(
        server.output(&format!("lift --revoke {}", &listed[..32])).trim(),
        format!("revoked {}", &listed[..32])
    );

    let lift = json_of(server.command("lift --for 1h edge").arg(AWKWARD));
    assert_eq!(server.admitted(3, AWKWARD), 3);
    assert_eq!(server.json("lift --list")["lifts"][0]["descriptor"], AWKWARD);
    assert_eq!(json_of(server.command("lift --revoke edge").arg(AWKWARD))["id"], lift["id"]);
    assert_eq!(server.output("lift --list"), "no lifts are in force\n");
}

#[test]
fn the_token_comes_from_a_flag_a_variable_or_a_file() {
    let server = Server::with_token();
    let file = server.folder().join("token");
    fs::write(&file, format!("{TOKEN}\r\n")).unwrap();
    let list = || server.command("lift --list");
    for command in [
        list().args(["--admin-token", TOKEN]),
        list().env("TOLLBAR_ADMIN_TOKEN", TOKEN),
        list().arg("--admin-token-file").arg(&file),
        list().env("TOLLBAR_ADMIN_TOKEN_FILE", &file),
    ] {
        assert_eq!(json_of(command), json!({ "lifts": [] }));
    }
    assert_one_line_error(&mut list(), "is required: set --admin-token");
    assert_one_line_error(list().args(["--admin-token", "guess"]), "is wrong");
    assert!(!stdout_of(list().arg("--help").env("TOLLBAR_ADMIN_TOKEN", TOKEN)).contains(TOKEN));
}

#[test]
fn errors_take_one_line_and_name_the_cause() {
    let server = Server::start();
    for (line, cause) in [
        ("lift edge user=1", "--for"),
        ("lift edge user=1 --for soon", "expected a duration"),
        ("lift edge usr=1 --for 1h", "no limit applies"),
        ("lift --revoke edge", "DOMAIN DESCRIPTOR"),
        ("lift --revoke edge user=1", "no such lift"),
        ("lift --list edge", "cannot be used with"),
        ("explain --recent --rules edge.yaml", "cannot be used with"),
        ("explain edge user", "not key=value"),
        ("explain edge user=1 --rules missing.yaml", "missing.yaml"),
        ("explain edge user=1 --admin no-port", "HOST:PORT"),
        (&format!("explain edge user=1 --admin {}", free_address()), "cannot reach"),
        (&format!("lift --list --admin {}", server.listener("http")), "404"),
    ] {
        server.fails(line, cause);
    }
}
