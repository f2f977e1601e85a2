"""Starts the programs under test, on loopback and pinned to a core."""

import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

TOLLBAR = os.environ["TOLLBAR_BINARY"]
SERVER_CORE, LOAD_CORE = (str(core) for core in sorted(os.sched_getaffinity(0))[:2])
BOTH_CORES = f"{SERVER_CORE},{LOAD_CORE}"
# No key is refused, and none becomes fresh, while a case runs.
ROOMY = "rate: 1000000/10 years"
TEN_MILLION = 10_000_000
BIG_TABLE = f"--max-keys={TEN_MILLION}"


@dataclass
class Server:
    pid: int
    address: str
    http: str = ""
    admin: str = ""
    folder: Path = Path()

    def command(self, *words: object) -> None:
        """Runs one of tollbar's commands against the admin listener."""
        command = [TOLLBAR, *map(str, words), f"--admin={self.admin}"]
        subprocess.run(command, check=True, capture_output=True)

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def thread_seconds(self, name: str = "") -> list[float]:
        """The CPU time of each thread whose name starts so."""
        threads = Path(f"/proc/{self.pid}/task").iterdir()
        named = (thread for thread in threads if (thread / "comm").read_text().startswith(name))
        return [int((thread / "schedstat").read_text().split()[0]) / 1e9 for thread in named]

    def cpu_seconds(self) -> float:
        return sum(self.thread_seconds())

    def scrape(self) -> bytes:
        with urllib.request.urlopen(f"http://{self.http}/metrics") as reply:
            return bytes(reply.read())

    def metric(self, start: str) -> float:
        """The sum of the series that begin with `start`."""
        lines = self.scrape().decode().splitlines()
        return sum(float(line.rsplit(" ", 1)[1]) for line in lines if line.startswith(start))

    def replace_rules(self, text: str) -> None:
        (self.folder / "next").write_text(text)
        (self.folder / "next").replace(self.folder / "rules.yaml")


def rules(*descriptors: str) -> str:
    return "domain: demo\ndescriptors:\n" + "".join(f"  - {{{text}}}\n" for text in descriptors)


def user_rule(limit: str = ROOMY, selector: str = "") -> str:
    return f"key: user, {selector}rate_limit: {{{limit}}}"


ONE_RULE = rules(user_rule())
# The mix's tenants and its global key, whose values start with 1, take many more calls than a user.
MIX_RULES = rules(user_rule(selector="value: '0*', "), user_rule("rate: 1000000000/10 years"))


def exact_rules(count: int) -> str:
    """A rule of its own for each value that `tollbar bench --keys COUNT` sends."""
    width = len(str(count - 1))
    return rules(*(user_rule(selector=f"value: '{value:0{width}}', ") for value in range(count)))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("a server did not get ready")
        time.sleep(0.005)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(
    command: Callable[[Path], Sequence[object]], port: int, cores: str, is_quiet: bool = False
) -> Iterator[Server]:
    """Runs the command that is made for a scratch folder, until the block ends."""
    with tempfile.TemporaryDirectory() as folder:
        words = ["taskset", "-c", cores, *map(str, command(Path(folder)))]
        with subprocess.Popen(
            words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL if is_quiet else None
        ) as process:
            try:
                wait_until(lambda: is_listening(port) or process.poll() is not None)
                if process.poll() is not None:
                    raise RuntimeError(f"{words} exited")
                yield Server(process.pid, f"127.0.0.1:{port}", folder=Path(folder))
            finally:
                process.kill()


@contextmanager
def tollbar(
    rule_text: str, *flags: object, cores: str = SERVER_CORE, is_quiet: bool = False
) -> Iterator[Server]:
    grpc, http, admin = free_port(), free_port(), f"127.0.0.1:{free_port()}"

    def command(folder: Path) -> list[object]:
        (folder / "rules.yaml").write_text(rule_text)
        listeners = [f"--grpc=127.0.0.1:{grpc}", f"--http=127.0.0.1:{http}", f"--admin={admin}"]
        return [TOLLBAR, "serve", "--rules=rules.yaml", "--log-level=error", *listeners, *flags]

    with running(command, http, cores, is_quiet) as server:
        server.address, server.http, server.admin = f"127.0.0.1:{grpc}", server.address, admin
        urllib.request.urlopen(f"http://{server.http}/healthcheck").close()
        yield server


@contextmanager
def limitador(binary: Path, descriptors: int, count: int, store: Server | None) -> Iterator[Server]:
    grpc = free_port()

    def command(folder: Path) -> list[object]:
        limit = "- {namespace: demo, max_value: %d, seconds: 3600, conditions: [], variables: ['descriptors[%d].user']}\n"
        (folder / "limits.yaml").write_text("".join(limit % (count, index) for index in range(descriptors)))
        storage = ["redis", f"redis://{store.address}"] if store else ["memory", "--cache", "2000000"]
        return [
            binary.resolve(),
            "-b",
            "127.0.0.1",
            "-p",
            grpc,
            "-B",
            "127.0.0.1",
            "-P",
            free_port(),
            "limits.yaml",
            *storage,
        ]

    with running(command, grpc, SERVER_CORE) as server:
        yield server


@contextmanager
def valkey(*flags: object) -> Iterator[Server]:
    port = free_port()
    with running(
        lambda _: ["valkey-server", "--bind", "127.0.0.1", "--port", port, "--save", "", *flags],
        port,
        LOAD_CORE,
    ) as server:
        yield server


@contextmanager
def cluster(size: int = 3) -> Iterator[list[Server]]:
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(valkey("--cluster-enabled", "yes", "--cluster-port", free_port()))
            for _ in range(size)
        ]
        addresses = [node.address for node in nodes]
        subprocess.run(
            ["valkey-cli", "--cluster", "create", *addresses, "--cluster-yes"],
            check=True,
            capture_output=True,
        )
        asks = [["valkey-cli", "-u", f"redis://{address}", "cluster", "info"] for address in addresses]
        wait_until(lambda: all(b"cluster_state:ok" in subprocess.check_output(ask) for ask in asks))
        yield nodes
