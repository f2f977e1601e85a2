"""Runs the load generators, and prints tables."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .servers import LOAD_CORE, TOLLBAR, Server

# Long, because a server that enforces the timeout would drop its slowest calls from the figures.
TIMEOUT = "--timeout=10s"
# A user, a tenant and a global limit, as real requests carry.
MIX = "--shared=100,1"
EVERY_KEY_NEW = "--keys=1000000000000"


@dataclass
class Result:
    per_second: float
    ok: int
    over_limit: int
    # Milliseconds.
    p50: float
    p99: float
    p99_9: float
    slowest: float
    generator_stall: float
    # Microseconds for each decision.
    server_cpu: float
    store_cpu: float
    busiest_store_cpu: float


def bench(server: Server, *flags: object, stores: Sequence[Server] = ()) -> Result:
    pids = [f"--pid={watched.pid}" for watched in [server, *stores] if watched.pid]
    command = [
        "taskset",
        "-c",
        LOAD_CORE,
        TOLLBAR,
        "bench",
        server.address,
        "--json",
        TIMEOUT,
        *pids,
        *map(str, flags),
    ]
    report = json.loads(subprocess.check_output(command))
    if report["errors"]:
        raise RuntimeError(f"calls failed: {report['errors_by_cause']}")
    if stores and server.http and server.metric("tollbar_degraded_decisions_total"):
        raise RuntimeError("calls were decided without the store")
    cpu = [process["cpu_us_per_decision"] for process in report["processes"]] or [float("nan")]
    p50, p99, p99_9, slowest = (report["latency_us"][name] / 1000 for name in ["p50", "p99", "p99_9", "max"])
    return Result(
        report["decisions_per_second"],
        report["ok"],
        report["over_limit"],
        p50,
        p99,
        p99_9,
        slowest,
        report["generator_stall_us"] / 1000,
        cpu[0],
        sum(cpu[1:]),
        max(cpu[1:], default=0),
    )


def fill(server: Server, keys: int, descriptors: int = 32) -> None:
    bench(
        server,
        "--sequential",
        f"--keys={keys}",
        f"--descriptors={descriptors}",
        f"--calls={keys // descriptors}",
    )


def h2load(url: str, requests: int, connections: int, *flags: object) -> list[int]:
    """Each HTTP/1.1 request's time in microseconds, sorted."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        options = ["--h1", f"-n{requests}", f"-c{connections}", f"--log-file={log}", *map(str, flags)]
        subprocess.run(["taskset", "-c", LOAD_CORE, "h2load", *options, url], check=True, capture_output=True)
        rows = [line.split() for line in log.read_text().splitlines()]
    if len(rows) != requests or any(status != "200" for _, status, _ in rows):
        raise RuntimeError("requests failed")
    return sorted(int(took) for _, _, took in rows)


def heading(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def rounded(number: float) -> str:
    """Three significant digits, which is more than the machine repeats."""
    return f"{float(f'{number:.3g}'):,.10g}"
