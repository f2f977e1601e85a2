"""How the store scales: over a Cluster's nodes, over workers, and with its distance."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from . import servers
from .load import MIX, bench, heading, rounded, row
from .servers import MIX_RULES, ONE_RULE, Server, tollbar

ROUNDS = 5


def nodes() -> None:
    heading("Store", "Calls/s", "Busiest node's µs a call", "Against a lone server on the mix")
    with (
        servers.valkey() as lone,
        servers.cluster(3) as three,
        servers.cluster(6) as six,
        tollbar(MIX_RULES, f"--store=redis://{lone.address}") as on_lone,
        tollbar(MIX_RULES, f"--store=redis+cluster://{three[0].address}") as on_three,
        tollbar(MIX_RULES, f"--store=redis+cluster://{six[0].address}") as on_six,
    ):
        cases = [
            ("One server, the mix", on_lone, [lone], [MIX]),
            ("One server, 1 descriptor", on_lone, [lone], ["--value-bytes=6"]),
            ("Cluster of 3, the mix", on_three, three, [MIX]),
            ("Cluster of 6, the mix", on_six, six, [MIX]),
        ]
        rounds = [
            [bench(server, "--duration=1500ms", *flags, stores=stores) for _, server, stores, flags in cases]
            for _ in range(ROUNDS)
        ]
    for at, (name, *_) in enumerate(cases):
        row(
            name,
            rounded(median(results[at].per_second for results in rounds)),
            rounded(median(results[at].busiest_store_cpu for results in rounds)),
            f"{median(it[at].busiest_store_cpu / it[0].busiest_store_cpu for it in rounds):.2f} x",
        )


def workers() -> None:
    heading("Workers on Valkey", "Calls/s", "Server µs a call", "The busiest worker's share")
    for count in [1, 2]:
        with (
            servers.valkey() as store,
            tollbar(
                ONE_RULE, f"--store=redis://{store.address}", f"--workers={count}", cores=servers.BOTH_CORES
            ) as server,
        ):
            result = bench(server, "--duration=3s", stores=[store])
            spent = server.thread_seconds("worker")
        row(
            str(count),
            rounded(result.per_second),
            rounded(result.server_cpu),
            f"{max(spent) / sum(spent):.0%}",
        )


@contextmanager
def distant(store: Server, seconds: float) -> Iterator[str]:
    """The address of a relay that holds each of the store's replies for this long."""
    loop, (host, port) = asyncio.new_event_loop(), store.address.split(":")

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
        while data := await reader.read(1 << 20):
            loop.call_later(delay, writer.write, data)
        loop.call_later(delay, writer.close)

    async def relay(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_store, to_store = await asyncio.open_connection(host, port)
        both = copy(from_client, to_store, 0), copy(from_store, to_client, seconds)
        await asyncio.gather(*both, return_exceptions=True)

    listener = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", 0))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0.2), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


def distance() -> None:
    callers = [16, 160, 1024]
    heading(
        "A lone call's round trip, ms", *(f"Share of {count:,} callers decided in it" for count in callers)
    )
    for seconds in [0.002, 0.005, 0.02]:
        with (
            servers.valkey() as store,
            distant(store, seconds) as address,
            tollbar(ONE_RULE, f"--store=redis://{address}") as server,
        ):
            lone = bench(server, "--duration=1s", "--connections=1", "--in-flight=1").p50
            rates = [
                bench(server, "--duration=2s", "--connections=4", f"--in-flight={count // 4}").per_second
                for count in callers
            ]
        shares = (f"{rate * lone / 1000 / count:.0%}" for rate, count in zip(rates, callers, strict=True))
        row(rounded(lone), *shares)


def run(only: str) -> None:
    for case in [nodes, workers, distance]:
        if only in case.__name__:
            case()
