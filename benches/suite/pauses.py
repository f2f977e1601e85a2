"""The slowest calls at a steady 50,000 a second, while the server does its chores."""

import itertools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median

from . import servers
from .load import EVERY_KEY_NEW, bench, fill, heading, row
from .servers import BIG_TABLE, ONE_RULE, TEN_MILLION, Server, exact_rules, rules, tollbar, user_rule

SEEDS = itertools.count(1)


def measure(name: str, server: Server, *flags: str, runs: int = 7, evidence: str = "") -> None:
    """A pause of the server's own shows in every run, and one of the machine's in few.

    `evidence` names a metric that shows the chore was done.
    """
    before = server.metric(evidence) if evidence else 0
    steady = ["--rate=50000", "--in-flight=1000", "--duration=4s", "--warmup=100ms"]
    results = [bench(server, *steady, f"--seed={next(SEEDS)}", *flags) for _ in range(runs)]
    worst = max(results, key=lambda result: result.slowest)
    change = f"`{evidence}` {server.metric(evidence) - before:+,.0f}" if evidence else ""
    row(
        name,
        f"{median(result.p99 for result in results):.2f}",
        f"{median(result.p99_9 for result in results):.1f}",
        f"{median(result.slowest for result in results):.1f}",
        f"{worst.slowest:.1f} ({worst.generator_stall:.1f})",
        change,
    )


@contextmanager
def repeating(chore: Callable[[int], object], seconds: float) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        # Idle priority on the server's core: the script must delay neither side.
        os.sched_setaffinity(0, [int(servers.SERVER_CORE)])
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        turn = 0
        while not stop.wait(seconds):
            chore(turn := turn + 1)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def idle() -> None:
    with tollbar(rules("key: other")) as server:
        measure("No chore and no bucket: the machine's noise", server)


def growing_and_evicting() -> None:
    with tollbar(ONE_RULE, BIG_TABLE) as server:
        flags = [EVERY_KEY_NEW, "--descriptors=4"]
        measure("Growing to 10 million keys, 4 a call", server, *flags, runs=13, evidence="tollbar_keys")
        measure("Evicting", server, EVERY_KEY_NEW, evidence="tollbar_evictions_total")


def sweeping() -> None:
    with tollbar(rules(user_rule("rate: 1/15s")), BIG_TABLE) as server:
        fill(server, TEN_MILLION)
        measure("Sweeping 10 million keys", server, runs=5, evidence="tollbar_keys")


def snapshots() -> None:
    with tollbar(ONE_RULE, BIG_TABLE, "--state-file=state", "--snapshot-interval=1s") as server:
        fill(server, TEN_MILLION)
        measure(
            "Snapshots of 10 million keys",
            server,
            f"--keys={TEN_MILLION}",
            evidence="tollbar_snapshots_total",
        )


def reloads_and_scrapes() -> None:
    text = exact_rules(100_000)
    with tollbar(text) as server:
        with repeating(lambda turn: server.replace_rules(f"{text}# {turn}\n"), 3):
            measure("Reloading 100,000 rules", server, evidence="tollbar_reloads_total")
        with repeating(lambda _: server.scrape(), 1):
            measure("Scraping 100,000 rules", server)


def run(only: str) -> None:
    heading("While", "p99 ms", "p99.9 ms", "Slowest ms", "Worst run (generator's stall)", "Done meanwhile")
    for case in [idle, growing_and_evicting, sweeping, snapshots, reloads_and_scrapes, idle]:
        if only in case.__name__:
            case()
