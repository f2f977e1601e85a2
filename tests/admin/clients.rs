//! `tollbar set`, `grant`, `block`, `usage`, `clients list` and `clients remove`.

use std::io::Read;
use std::net::TcpListener;

use super::saas::Saas;
use super::*;

const ACME: &str = "plan=pro,org=acme,api_key=hunter2";

#[test]
fn a_set_limit_and_grants_add_up_keep_usage_and_show_in_explain() {
    let saas = Saas::start();
    assert_eq!(saas.admitted(4, ACME), 3);
    let set = saas.output("set edge org=acme --limit monthly --rate 5/month --reason upsell");
    assert_eq!(set, "added edge org=acme: monthly set to 5 per month (upsell)\n");
    assert_eq!(saas.admitted(3, ACME), 2);

    assert!(saas.output("grant edge org=acme 2 --id ticket").starts_with("added"));
    assert!(saas.output("grant edge org=acme 2 --id ticket").starts_with("unchanged"));
    let random = saas.json("grant edge org=acme 1")["setting"]["grant_id"].take();
    assert!(saas.output("clients list --kind grant").contains(random.as_str().unwrap()));
    assert_eq!(saas.admitted(4, ACME), 3);

    let explained = saas.output(&format!("explain edge {ACME}"));
    assert_shows(
        &explained,
        &["monthly: 8 per month", "the rule has 3 per month", "2 added to monthly by grant ticket"],
    );
    assert_eq!(saas.explain("org=acme")["settings"].as_array().unwrap().len(), 3);

    saas.fails("clients remove edge org=acme", "3 settings bear on");
    assert!(saas.output("clients remove edge org=acme --kind limit").starts_with("removed edge"));
    let id = saas.json("clients list")[0]["id"].take();
    saas.output(&format!("clients remove {}", id.as_str().unwrap()));
    saas.fails(&format!("clients remove {}", id.as_str().unwrap()), "no such setting");
    saas.output(&format!("clients remove edge {ACME} --all"));
    assert_eq!(saas.json("clients list"), json!([]));
    assert!(!saas.stderr().contains(SECRET));
}

#[test]
fn settings_and_their_removal_outlast_kill_9() {
    let saas = Saas::start();
    for line in [
        "set edge user=1 --rate 4/day",
        "set edge chat=1 --concurrent 3",
        "block edge user=2",
        "block edge user=3",
        "clients remove edge user=3",
    ] {
        saas.output(line);
    }
    let saas = saas.kill_and_restart();
    assert_eq!(
        ["user=1", "chat=1", "user=2", "user=3"].map(|it| saas.admitted(5, it)),
        [4, 3, 0, 2]
    );
}

#[test]
#[ignore = "needs valkey-server"]
fn a_change_through_one_replica_holds_on_another() {
    let valkey = Valkey::start();
    let [changed, other] = [(); 2].map(|()| Server::on(&valkey));
    for (line, room) in [("set edge user=1 --rate 4/day", 4), ("clients remove edge user=1", 2)] {
        changed.output(line);
        eventually("the other replica has the change", || {
            other.explain("user=1")["rule"]["limits"][0]["bucket"]["room"] == room
        });
        assert_eq!(other.admitted(5, "user=1"), room);
        other.post("reset", &subject("user=1"));
    }
}

#[test]
fn a_block_beats_a_lift_and_needs_no_rule() {
    let saas = Saas::start();
    saas.output("lift edge org=acme --for 1h");
    assert_eq!(saas.admitted(4, ACME), 4);
    for (client, descriptor) in [("org=acme", ACME), ("bot=1", "bot=1")] {
        assert!(saas.output(&format!("block edge {client} --for 1h")).contains("blocked, 1h left"));
        assert_eq!(saas.admitted(1, descriptor), 0);
        assert_mentions(&saas.explain(descriptor)["headline"], "Blocked");
        assert_eq!(saas.json(&format!("usage edge {descriptor}"))[0]["is_blocked"], true);
        saas.output(&format!("clients remove edge {client} --kind block"));
        assert_eq!(saas.admitted(1, descriptor), 1);
    }
    saas.output("lift --revoke edge org=acme");
    assert_eq!(saas.admitted(1, ACME), 0);
}

#[test]
fn mistakes_are_named() {
    let saas = Saas::start();
    for (line, cause) in [
        ("set egde org=a --rate 5/month", "the nearest is edge"),
        ("set edge org=a --limit montly --rate 5/month", "did you mean `monthly`"),
        ("set edge org=a --rate 5/week", "write 5/month"),
        ("set edge org=a --rate 5/month --timezone Asia/Tokio", "Tokio"),
        ("set edge api_key=#0123abcd --rate 5/day", "mask"),
        ("set edge chat=1 --limit streams --rate 5/hour", "give `concurrent`, not `rate`"),
        ("set edge chat=1 --limit calls --concurrent 5", "give `rate`, not `concurrent`"),
        ("set edge chat=1 --concurrent 100001", "from 0 to 100000"),
        ("grant edge user=1 5", "fixed window"),
        ("usage egde user=1", "the nearest is edge"),
        ("usage edge user=1 user", "descriptor 2: entry 1"),
        ("usage edge api_key=#0123abcd", "mask"),
        ("clients remove edge", "not the id of a setting"),
    ] {
        saas.fails(line, cause);
    }
    let good = json!({ "domain": "edge", "descriptor": "user=1", "rate": "9/day" });
    let bad = json!({ "kind": "block", "domain": "edge", "descriptor": "user=2", "rate": "9/day" });
    let reply = saas.try_post("clients/set", &json!({ "changes": [good, bad] }));
    assert_fails(&reply, 400, "a block takes no `rate`");
    assert_eq!((&reply.json()["index"], saas.json("clients list")), (&json!(1), json!([])));

    let forgetful = Server::start().try_post("clients/set", &json!({ "changes": [good] }));
    assert_fails(&forgetful, 409, "--state-file");
}

#[test]
fn usage_reads_any_number_of_descriptors_and_charges_nothing() {
    let saas = Saas::start();
    assert_eq!(saas.admitted(2, ACME), 2);
    let text = saas.output(&format!("usage edge {ACME} other=1"));
    assert!(text.contains("monthly: 3 per month, 2 used, 1 remaining, resets at 20"), "{text}");
    assert!(text.contains("-01T00:00:00Z") && text.contains("no limit applies"), "{text}");
    assert!(!text.contains(SECRET), "{text}");

    let users: String = (0..1_500).map(|user| format!("user={user}\r\n")).collect();
    let file = saas.file(format!("\u{feff}Descriptor\r\n{users}\r\n\"{ACME}\"\r\n@sum=1"));
    let csv = saas.output(&format!("usage edge --csv --file {file}"));
    let lines: Vec<_> = csv.lines().collect();
    assert_eq!(lines.len(), 1_504);
    assert!(lines[1_502].contains(",monthly,3,month,fixed_window,2,1,"), "{}", lines[1_502]);
    assert!(lines[1_503].starts_with("'@sum=1,"), "{}", lines[1_503]);
    assert_eq!(saas.admitted(2, ACME), 1);

    let too_many = json!({ "domain": "edge", "descriptors": vec!["user=1"; 1_001] });
    assert_fails(&saas.try_post("usage", &too_many), 400, "at most 1000");
}

#[test]
fn a_change_that_was_sent_and_not_answered_has_an_unknown_outcome() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let admin = listener.local_addr().unwrap().to_string();
    let hanging_up = std::thread::spawn(move || {
        for stream in listener.incoming().take(3) {
            assert!(stream.unwrap().read(&mut [0; 64]).unwrap() > 0);
        }
    });
    let fails = |line, cause| assert_one_line_error(&mut tollbar(&admin, line), cause);
    fails("grant edge org=a 5", "repeating it is safe with --id ");
    fails("lift edge org=a --for 1h", "the outcome is unknown");
    fails("usage edge org=a", "error: the connection to");
    hanging_up.join().unwrap();
    fails("block edge org=a", "error: cannot reach");
}
