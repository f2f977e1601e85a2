"""tollbar beside a peer. Runs alternate, because only ratios from the same minute are steady."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from . import chart, envoy, servers
from .load import MIX, Result, bench, fill, heading, rounded, row
from .servers import MIX_RULES, Server, rules, user_rule

ROUNDS = 5
MILLION = 1_000_000

# tollbar and the peer, each with its store.
Pair = list[tuple[Server, list[Server]]]


@contextmanager
def pair(
    peer: Path | str, descriptors: int = 1, shared: bool = False, count: int = MILLION, is_mix: bool = False
) -> Iterator[Pair]:
    with ExitStack() as stack:
        ours, theirs = ([stack.enter_context(servers.valkey())] if shared else [] for _ in range(2))
        flags = [f"--store=redis://{store.address}" for store in ours]
        rule_text = MIX_RULES if is_mix else rules(user_rule(f"rate: {count}/10 years"))
        tollbar = stack.enter_context(servers.tollbar(rule_text, *flags))
        if isinstance(peer, str):
            yield [(tollbar, []), (Server(0, peer), [])]
        else:
            limitador = servers.limitador(peer, descriptors, count, theirs[0] if shared else None)
            yield [(tollbar, ours), (stack.enter_context(limitador), theirs)]


def alternate(both: Pair, *flags: str) -> Callable[[Callable[[Result], float]], list[float]]:
    """Returns a function that gives each side's median of a figure."""
    for server, _ in both:
        bench(server, "--sequential", "--calls=100000", *(flag for flag in flags if "rate" not in flag))
    rounds = [
        [bench(server, "--duration=2s", "--warmup=300ms", *flags, stores=stores) for server, stores in both]
        for _ in range(ROUNDS)
    ]
    return lambda figure: [median(figure(results[side]) for results in rounds) for side in range(2)]


def bytes_per_key(server: Server) -> float:
    before = server.resident_bytes()
    fill(server, MILLION, descriptors=1)
    return (server.resident_bytes() - before) / MILLION


def run(limitador: Path | None, address: str | None, chart_path: Path | None) -> None:
    peer = limitador or address or ""
    bars: list[chart.Bars] = []

    def compare(name: str, figures: list[float], more_is_better: bool, charted: bool = True) -> None:
        ours, theirs = figures
        row(
            name,
            rounded(ours),
            rounded(theirs),
            f"{ours / theirs if more_is_better else theirs / ours:.1f} x",
        )
        if charted:
            bars.append(chart.Bars(name, ours, theirs, more_is_better))

    heading("Case", "tollbar", "Peer", "Better by")
    cases = [
        ("In memory, 1 descriptor", 1, False, False),
        ("In memory, 4 descriptors", 4, False, False),
        ("Valkey, 1 descriptor", 1, True, False),
        ("Valkey, the mix", 3, True, True),
    ]
    for name, descriptors, shared, is_mix in cases if limitador else cases[:2]:
        with pair(peer, descriptors, shared, 1000 * MILLION if is_mix else MILLION, is_mix) as both:
            medians = alternate(both, MIX if is_mix else f"--descriptors={descriptors}")
        compare(f"{name}: decisions/s", medians(lambda result: result.per_second), True)
        compare(
            f"{name}: server µs a decision", medians(lambda result: result.server_cpu), False, charted=False
        )
        if shared:
            compare(
                f"{name}: Valkey µs a decision",
                medians(lambda result: result.store_cpu),
                False,
                charted=False,
            )
    with pair(peer) as both:
        compare(
            "p99 at 50,000 calls/s: ms", alternate(both, "--rate=50000")(lambda result: result.p99), False
        )
    if limitador:
        with pair(peer) as both:
            compare(
                "Behind Envoy, 32 clients: server µs a decision",
                envoy.cpu_per_decision([server for server, _ in both], ROUNDS),
                False,
            )
        with pair(peer) as both:
            compare(
                "Resident bytes a key, at a million keys",
                [bytes_per_key(server) for server, _ in both],
                False,
            )
        with servers.tollbar(rules(user_rule(f"{servers.ROOMY}, algorithm: sliding_window"))) as server:
            row("The same, sliding window", rounded(bytes_per_key(server)), "", "")
        admitted = []
        for _ in range(ROUNDS):
            with pair(peer, shared=True, count=1000) as both:
                admitted.append([bench(server, "--keys=1", "--calls=5000").ok for server, _ in both])
        row(
            "Admitted of a limit of 1,000, on Valkey",
            *(f"{min(side):,} to {max(side):,}" for side in zip(*admitted, strict=True)),
            "",
        )
    if chart_path:
        chart_path.write_text(chart.svg(bars, "Limitador" if limitador else "peer"))
