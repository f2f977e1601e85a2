"""Every interface that users call, on small and large inputs."""

import json
import os
import random
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from . import servers
from .envoy import through_envoy
from .load import EVERY_KEY_NEW, bench, fill, h2load, heading, rounded, row
from .servers import BIG_TABLE, ONE_RULE, ROOMY, TEN_MILLION, Server, exact_rules, rules, tollbar, user_rule

ROUNDS = 3
IN_FLIGHT = rules(user_rule("concurrent: 100000"))
BLOCKED = rules(user_rule("rate: 1/day, block_for: 1h"))


def measure(name: str, server: Server, *flags: object, stores: Sequence[Server] = ()) -> None:
    results = [
        bench(server, "--duration=1500ms", "--warmup=500ms", *flags, stores=stores) for _ in range(ROUNDS)
    ]
    result = sorted(results, key=lambda result: result.per_second)[ROUNDS // 2]
    row(
        name,
        rounded(result.per_second),
        rounded(result.server_cpu),
        rounded(result.store_cpu) if stores else "",
    )


def patterns(selector: Callable[[int], str]) -> str:
    """A thousand patterns that match nothing, so that every one is tried."""
    return rules(*(user_rule(selector=selector(number)) for number in range(1000)), user_rule())


def plain_cases() -> Iterator[tuple[str, str, list[str]]]:
    yield "Token bucket", ONE_RULE, []
    yield "Leaky bucket, `proxy`", rules(user_rule(f"{ROOMY}, algorithm: leaky_bucket, pacing: proxy")), []
    yield "Leaky bucket, `hold`, no wait", rules(user_rule("rate: 1000000/s, algorithm: leaky_bucket")), []
    yield "Fixed window", rules(user_rule("unit: day, requests_per_unit: 1000000")), []
    yield "Fixed window, calendar month", rules(user_rule("unit: month, requests_per_unit: 1000000")), []
    yield "Sliding window", rules(user_rule(f"{ROOMY}, algorithm: sliding_window")), []
    zone = "rate: 1000000/month, timezone: America/New_York, starts_on: 17"
    yield "Fixed window, with a time zone", rules(user_rule(zone)), []
    yield "A limit with `per`", rules(user_rule(f"{ROOMY}, per: [user]")), []
    yield "In flight: acquires and releases", IN_FLIGHT, ["--leases"]
    yield "In flight: 100,000 places on one key", IN_FLIGHT, ["--leases", "--keys=1"]
    yield "`block_for`, nobody blocked", rules(user_rule(f"{ROOMY}, block_for: [1m, 1h]")), []
    yield "`block_for`, everyone blocked", BLOCKED, []
    yield "No rule matches", rules("key: other"), []
    yield "One hot key", rules(user_rule("rate: 1000000000/day")), ["--keys=1"]
    yield "All calls refused", rules(user_rule("rate: 1/day")), []
    long_name = rules(user_rule(f"name: {'route/' * 30}, rate: 1/day"))
    yield "All calls refused, 180-byte rule name", long_name, []
    yield "4 descriptors", ONE_RULE, ["--descriptors=4"]
    yield "32 descriptors", ONE_RULE, ["--descriptors=32"]
    yield "60 KB values", ONE_RULE, ["--value-bytes=60000", "--in-flight=4"]
    yield "1 connection", ONE_RULE, ["--connections=1", "--in-flight=128"]
    yield "1 connection, 1 call at a time", ONE_RULE, ["--connections=1", "--in-flight=1"]
    yield "1,000 connections, 1 call each", ONE_RULE, ["--connections=1000", "--in-flight=1"]
    yield "10 rules", exact_rules(10).replace("1000000/", "1000000000/"), ["--keys=10"]
    yield "100,000 rules", exact_rules(100_000), []
    yield "1,000 wildcards", patterns(lambda number: f"value: '*{number}x*', "), []
    yield "1,000 regexes", patterns(lambda number: f"regex: '{number}[a-z]+/v[0-9]', "), []
    yield "1,000 CIDRs", patterns(lambda number: f"cidr: 10.{number // 256}.{number % 256}.0/24, "), []


def two_workers() -> None:
    with tollbar(ONE_RULE, "--workers=2", cores=servers.BOTH_CORES) as server:
        measure("Two workers, one beside the generator", server)


def logged_refusals() -> None:
    with tollbar(rules(user_rule("rate: 1/day")), "--log-decisions=refused", is_quiet=True) as server:
        measure("All calls refused and logged", server)


def ten_million_keys() -> None:
    with tollbar(ONE_RULE, BIG_TABLE) as server:
        fill(server, TEN_MILLION)
        measure("10 million keys", server, f"--keys={TEN_MILLION}")


def full_table() -> None:
    with tollbar(ONE_RULE) as server:
        fill(server, TEN_MILLION // 2)
        measure("A full table, every key new", server, EVERY_KEY_NEW)


def tls() -> None:
    with tempfile.TemporaryDirectory() as folder:
        certificate, key = f"{folder}/certificate", f"{folder}/key"
        names = [
            "-subj",
            "/CN=tollbar",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-addext",
            "basicConstraints=CA:false",
        ]
        subprocess.run(
            ["openssl", "req", "-x509", "-nodes", "-out", certificate, "-keyout", key, *names],
            check=True,
            capture_output=True,
        )
        with tollbar(ONE_RULE, f"--tls-cert={certificate}", f"--tls-key={key}") as server:
            measure("TLS", server, f"--tls-ca={certificate}")


def json_calls() -> None:
    requests = 200_000
    with tollbar(ONE_RULE) as server:
        body = server.folder / "body"
        body.write_text(
            json.dumps({"domain": "demo", "descriptors": [{"entries": [{"key": "user", "value": "a"}]}]})
        )
        started, cpu = time.monotonic(), server.cpu_seconds()
        h2load(f"http://{server.http}/json", requests, 32, f"--data={body}")
        per_second = requests / (time.monotonic() - started)
        row(
            "`/json`, 32 connections",
            rounded(per_second),
            rounded((server.cpu_seconds() - cpu) / requests * 1e6),
            "",
        )


def valkey() -> None:
    with servers.valkey() as store:
        for name, rule_text, flags in [
            ("token bucket", ONE_RULE, []),
            ("fixed window", rules(user_rule("unit: day, requests_per_unit: 1000000")), []),
            ("sliding window", rules(user_rule(f"{ROOMY}, algorithm: sliding_window")), []),
            ("4 descriptors", ONE_RULE, ["--descriptors=4"]),
            ("acquires and releases", IN_FLIGHT, ["--leases"]),
            ("`block_for`, nobody blocked", rules(user_rule(f"{ROOMY}, block_for: 1h")), []),
            ("a flood on one refused key", rules(user_rule("rate: 1/day")), ["--keys=1"]),
            ("a flood on one blocked key", BLOCKED, ["--keys=1"]),
        ]:
            with tollbar(rule_text, f"--store=redis://{store.address}") as server:
                measure(f"Valkey, {name}", server, *flags, stores=[store])


def cluster() -> None:
    with (
        servers.cluster() as nodes,
        tollbar(ONE_RULE, f"--store=redis+cluster://{nodes[0].address}") as server,
    ):
        measure("Cluster of 3", server, stores=nodes)
        measure("Cluster of 3, 4 descriptors", server, "--descriptors=4", stores=nodes)


def timed(job: Callable[[], object]) -> str:
    started = time.monotonic()
    job()
    return f"{rounded((time.monotonic() - started) * 1000)} ms"


def reload_and_scrape(count: int) -> None:
    text = exact_rules(count)
    with tollbar(text) as server:
        check = [servers.TOLLBAR, "check", str(server.folder / "rules.yaml")]
        row(
            f"Load {count:,} rules (`check`)",
            timed(lambda: subprocess.run(check, check=True, capture_output=True)),
        )
        bench(server, "--sequential", f"--keys={count}", f"--calls={count}")
        row(f"Scrape {count:,} rules, all in use", timed(server.scrape))


def snapshot_and_restore(keys: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder) / "state"
        flags = [BIG_TABLE, f"--state-file={state}", "--snapshot-interval=1h"]
        with tollbar(ONE_RULE, *flags) as server:
            fill(server, keys)
            os.kill(server.pid, signal.SIGINT)
            took = timed(lambda: servers.wait_until(state.exists))
            row(f"Snapshot {keys:,} keys at shutdown", f"{took}, {rounded(state.stat().st_size / 1e6)} MB")
        started = time.monotonic()
        with tollbar(ONE_RULE, *flags):
            row(f"Start and restore {keys:,} keys", f"{rounded((time.monotonic() - started) * 1000)} ms")


def client_settings() -> None:
    """Every caller has a setting of its own, among a million."""
    count = 1_000_000
    with tempfile.TemporaryDirectory() as folder, servers.valkey() as store:
        sheet = Path(folder) / "clients.csv"
        rows = (f"demo,user={user:06},,2000000/10 years\n" for user in range(count))
        sheet.write_text("domain,descriptor,limit,rate\n" + "".join(rows))
        for name, flag in [
            ("a state file", f"--state-file={folder}/state"),
            ("Valkey", f"--store=redis://{store.address}"),
        ]:
            with (
                tollbar(ONE_RULE, flag) as server,
                tollbar(
                    ONE_RULE, f"{flag}-plain" if "file" in flag else flag, "--store-prefix=plain:"
                ) as plain,
            ):
                before = server.resident_bytes()
                took = timed(partial(server.command, "clients", "import", sheet))
                each = (server.resident_bytes() - before) / count
                row(f"Import a million settings into {name}", f"{took}, {rounded(each)} bytes each")
                flags = ["--duration=1s", "--warmup=300ms", "--value-bytes=6"]
                added = median(
                    bench(server, *flags).server_cpu / bench(plain, *flags).server_cpu - 1 for _ in range(7)
                )
                row("The CPU that they add to a decision", f"{added:+.0%}")
                took = timed(partial(server.command, "clients", "export"))
                row("Export them", took)
            started = time.monotonic()
            with tollbar(ONE_RULE, flag):
                row("Start with them", f"{rounded((time.monotonic() - started) * 1000)} ms")


def simulate() -> None:
    rows, draw = 2_000_000, random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        for name, header, shape in [
            ("CSV", "time,remote_address\n", "{0},{1}\n"),
            (
                "Envoy's JSON log",
                "",
                '{{"start_time":"{0}","method":"GET","path":"/search?q=a","response_code":200,"downstream_remote_address":"{1}:4711"}}\n',
            ),
        ]:
            log = Path(folder) / "log"
            with log.open("w") as output:
                output.write(header)
                for at in range(rows):
                    moment = f"2027-01-01T00:{at // 60_000:02}:{at // 1000 % 60:02}.{at % 1000:03}Z"
                    output.write(
                        shape.format(
                            moment, f"10.{draw.randrange(2)}.{draw.randrange(256)}.{draw.randrange(256)}"
                        )
                    )
            started = time.monotonic()
            subprocess.run(
                [servers.TOLLBAR, "simulate", log, "--rate=5/h", "-d", "remote_address"],
                check=True,
                capture_output=True,
            )
            row(
                f"`simulate`, 2 million rows of {name}",
                f"{rounded(rows / (time.monotonic() - started))} rows/s",
            )


def run(only: str) -> None:
    heading("Case", "Calls/s", "Server µs a call", "Store µs a call")
    for name, rule_text, flags in plain_cases():
        if only.lower() in name.lower():
            with tollbar(rule_text) as server:
                measure(name, server, *flags)
    for case in [
        two_workers,
        logged_refusals,
        ten_million_keys,
        full_table,
        tls,
        json_calls,
        valkey,
        cluster,
    ]:
        if only in case.__name__:
            case()

    heading("Job", "Takes")
    for job, sizes in [(reload_and_scrape, [10, 100_000]), (snapshot_and_restore, [32_000, TEN_MILLION])]:
        for size in sizes if only in job.__name__ else []:
            job(size)
    for case in [client_settings, simulate, through_envoy]:
        if only in case.__name__:
            case()
