//! `serve`, `ask` and `completions` at a terminal.

use std::fmt::Display;

use crate::support::process::Finished;
use crate::support::{Tollbar, free_address, repo_file, run, stdout_of};

/// Spaces separate `args`.
pub fn ask(server: impl Display, args: &str) -> Finished {
    run(Tollbar::command_line(&format!("ask --server {server}")).args(args.split(' ')))
}

#[test]
fn the_demo_rules_limit_the_command_that_the_log_suggests() {
    let tollbar = Tollbar::builder().start();
    let hint = tollbar.wait_for_log("demo rules")["message"].as_str().unwrap().to_owned();
    let answer = stdout_of(&mut Tollbar::command_line(hint.split_once("try: tollbar ").unwrap().1));
    assert_eq!(answer, "OK\n  user=u1: OK, 4 left of 5 per minute, resets in 12s\n");

    let server = tollbar.grpc_address();
    assert!(ask(server, "demo user=bo --cost 5").status.success());
    let refused = ask(server, "demo user=bo --cost 5");
    assert!(
        refused.status.code() == Some(3)
            && refused.stdout.starts_with("OVER_LIMIT (by user: limit), retry after ")
    );
    assert!(ask(server, "demo user=bo --cost 5 --refund").stdout.contains("5 left"));
    let json: serde_json::Value =
        serde_json::from_str(&ask(server, r"demo user=\xff a=b --json").stdout).unwrap();
    assert_eq!(json["statuses"][0]["limitRemaining"], 4);
}

#[test]
fn mistakes_get_one_line_and_a_failing_exit() {
    let busy = Tollbar::builder().start();
    let serve = |args: &[&str]| {
        let ports = [
            ("TOLLBAR_GRPC", "127.0.0.1:0"),
            ("TOLLBAR_HTTP", "127.0.0.1:0"),
            ("TOLLBAR_ADMIN", "127.0.0.1:0"),
        ];
        run(Tollbar::command().envs(ports).arg("serve").args(args))
    };
    for (finished, cause) in [
        (serve(&["--grpc", &busy.grpc_address().to_string()]), "Address already in use"),
        (serve(&["--workrs", "2"]), "'--workers'"),
        (serve(&["--drain", "2"]), "such as 250ms"),
        (serve(&["--grpc", "8081"]), "HOST:PORT"),
        (serve(&["--max-keys", "0"]), "--max-keys"),
        (serve(&["--default-algorithm", "gcra"]), "token_bucket"),
        (serve(&["--rules", "no-such-rules.yaml"]), "no-such-rules.yaml"),
        (serve(&["--tls-cert", "only.pem"]), "--tls-key"),
        (ask(free_address(), "demo user=a"), "cannot reach"),
        (ask(busy.grpc_address(), "demo user"), "not key=value"),
        (ask(busy.grpc_address(), "demo user=a --acquire=\t"), "an id needs"),
        (ask(busy.grpc_address(), "demo user=a --release a\x01"), "an id needs"),
        (ask(busy.grpc_address(), "d a=b --release 1 --cost 1"), "cannot be used"),
    ] {
        let Finished { status, stderr, .. } = finished;
        assert!(
            !status.success() && stderr.lines().count() == 1 && stderr.contains(cause),
            "{cause}: {stderr}"
        );
    }
}

#[test]
fn variables_stand_in_for_flags_and_help_hides_their_values() {
    let tollbar =
        Tollbar::builder().env("TOLLBAR_SHADOW", "yes").env("TOLLBAR_MAX_KEYS", "7").start();
    assert_eq!(tollbar.client().admitted(9, "demo", &["user=a"]), 9);
    assert_eq!(tollbar.metric("tollbar_max_keys", &[]), 7.0);
    let help = stdout_of(
        Tollbar::command().env("TOLLBAR_STORE_PASSWORD", "hunter2").args(["serve", "--help"]),
    );
    assert!(help.contains("TOLLBAR_STORE_PASSWORD") && !help.contains("hunter2"));
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = stdout_of(Tollbar::command().args(["completions", shell]));
        assert!(script.contains("on-store-failure"), "{shell}");
    }
}

#[test]
fn the_manual_has_every_flag_and_metric() {
    let (command, flags) = (tollbar::cli::command(), repo_file("docs/flags.md"));
    for flag in
        command.find_subcommand("serve").unwrap().get_arguments().filter_map(|flag| flag.get_long())
    {
        assert!(
            flags.contains(&format!("`--{flag}`")) || flags.contains(&format!("`--{flag} ")),
            "--{flag}"
        );
    }
    let names = std::process::Command::new("grep")
        .args(["-rhoE", r#""tollbar_[a-z_]+""#])
        .arg(crate::support::repo_path("src"))
        .output();
    let (names, manual) =
        (String::from_utf8(names.unwrap().stdout).unwrap(), repo_file("docs/metrics.md"));
    assert!(names.lines().count() > 20);
    assert_eq!(names.lines().find(|name| !manual.contains(&name.replace('"', "`"))), None);
}
