"""The command line of benches/run."""

import argparse
from pathlib import Path

from . import paths, pauses, peer, soak, store

parser = argparse.ArgumentParser(prog="benches/run", description="Each prints Markdown tables.")
suites = parser.add_subparsers(dest="suite", required=True)

beside = suites.add_parser("peer", help="tollbar beside another service, in interleaved runs")
which = beside.add_mutually_exclusive_group(required=True)
which.add_argument("--limitador", type=Path, help="a limitador-server binary, to run every case")
which.add_argument("--address", help="a running service that limits the key `user` in the domain `demo`")
beside.add_argument("--chart", type=Path, help="write an SVG of the results here")

for name, about in [
    ("paths", "every interface, on small and large inputs"),
    ("store", "a Cluster's nodes, several workers, and a distant store"),
    ("pauses", "the slowest calls during chores"),
]:
    suites.add_parser(name, help=about).add_argument(
        "only", nargs="?", default="", help="cases whose name holds this"
    )
suites.add_parser("soak", help="a long run under churn").add_argument("--minutes", type=float, default=10)

args = parser.parse_args()
if args.suite == "peer":
    peer.run(args.limitador, args.address, args.chart)
elif args.suite == "paths":
    paths.run(args.only)
elif args.suite == "store":
    store.run(args.only)
elif args.suite == "pauses":
    pauses.run(args.only)
else:
    soak.run(args.minutes)
