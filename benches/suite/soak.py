"""A long run with churning keys, leases, blocks and settings, reloads, reset streams and dropped connections."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor

from .load import EVERY_KEY_NEW, bench, heading, row
from .pauses import repeating
from .servers import Server, rules, tollbar, user_rule

PERIODS = 10
SCARCE_KEYS, SCARCE_LIMIT = 100, 1000
DATA, HEADERS, RST_STREAM, SETTINGS = 0, 1, 3, 4
END_STREAM, END_HEADERS = 1, 4


def rule_text(turn: int) -> str:
    return rules(
        user_rule("rate: 2/10s"),
        f"key: scarce, rate_limit: {{rate: {SCARCE_LIMIT}/10 years, algorithm: sliding_window}}",
        "key: stream, rate_limit: {concurrent: 2, lease: 5s}",
        "key: login, rate_limit: {rate: 1/s, block_for: [1s, 2s], forget_after: 3s}",
        "key: held, rate_limit: {rate: 20/s, queue: 20}",
        f"key: passing-{turn}, rate_limit: {{rate: 1/s}}",
    )


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2, len(content)]) + content


def misbehave(server: Server) -> None:
    """Opens calls, resets half of them, leaves some unfinished, and drops the connection."""
    path = b"/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"
    headers = b"\x83\x86\x04" + bytes([len(path)]) + path + b"\x01\x01x"
    message = field(1, b"demo") + field(2, field(1, field(1, b"held") + field(2, b"a")))
    body = struct.pack(">BI", 0, len(message)) + message
    frames = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0, b"")
    for stream in range(1, 400, 2):
        frames += frame(HEADERS, END_HEADERS, stream, headers)
        frames += (
            frame(DATA, 0, stream, body[:7]) if stream % 5 == 0 else frame(DATA, END_STREAM, stream, body)
        )
        if stream % 4 == 1:
            frames += frame(RST_STREAM, 0, stream, (2).to_bytes(4))
    host, port = server.address.split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(frames)
        connection.recv(1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def run(minutes: float) -> None:
    span = f"--duration={minutes * 60 / PERIODS:.0f}s"
    # The scarce keys run out about halfway.
    scarce_rate = 2 * SCARCE_KEYS * SCARCE_LIMIT / (minutes * 60)
    calls, scarce_admitted, churn_admitted, resident = 0, 0, 0, []
    heading("Tenth", "Calls", "Keys", "Resident MB", "Reloads")
    with (
        tollbar(rule_text(0), "--max-connection-age=20s") as server,
        repeating(lambda turn: server.replace_rules(rule_text(turn)), 3),
        repeating(lambda _: misbehave(server), 0.1),
        repeating(lambda turn: server.command("block", "demo", f"visitor={turn}", "--for=5s"), 0.2),
        ThreadPoolExecutor() as pool,
    ):
        for period in range(1, PERIODS + 1):
            common = [span, "--warmup=0s", f"--seed={period}"]
            scarce = pool.submit(
                bench, server, *common, "--key=scarce", f"--keys={SCARCE_KEYS}", f"--rate={scarce_rate}"
            )
            others = [
                pool.submit(bench, server, *common, "--key=stream", "--leases", EVERY_KEY_NEW, "--rate=400"),
                pool.submit(bench, server, *common, "--key=login", "--keys=300", "--rate=400"),
            ]
            churn = bench(server, *common, EVERY_KEY_NEW, "--rate=50000")
            churn_admitted += churn.ok
            scarce_admitted += scarce.result().ok
            results = [churn, *(it.result() for it in [scarce, *others])]
            calls += sum(result.ok + result.over_limit for result in results)
            resident.append(server.resident_bytes() / 1e6)
            keys, reloads = (server.metric(name) for name in ["tollbar_keys", "tollbar_reloads_total"])
            row(str(period), f"{calls:,}", f"{keys:,.0f}", f"{resident[-1]:.0f}", f"{reloads:.0f}")
        counted = server.metric('tollbar_decisions_total{domain="demo",rule="user",result="ok"}')

    print(
        f"\nNo call failed. The scarce keys admitted {scarce_admitted:,} of their {SCARCE_KEYS * SCARCE_LIMIT:,}."
    )
    print(f"The server counted {counted:,.0f} of the {churn_admitted:,} churning calls that were admitted.")
    if scarce_admitted != SCARCE_KEYS * SCARCE_LIMIT or counted != churn_admitted:
        raise SystemExit("the counts are not exact")
    if max(resident[PERIODS // 2 :]) > 1.15 * max(resident[: PERIODS // 2]):
        raise SystemExit("memory grew")
