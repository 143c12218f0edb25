"""Measures atmiq against its peers, the machine's floors and its targets."""

import argparse
import os
import platform
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection
from pathlib import Path

import chart
import scale
import speed
from peers import PEERS
from suite import Suite
from system import ROOT, BenchError, Site

ROWS: dict[str, Callable[[Suite], None]] = {
    "queues": speed.queues,
    "transaction": speed.transaction,
    "publish": speed.publish,
    "volatile": speed.volatile,
    "large": speed.large,
    "idle": scale.idle,
    "memory": scale.memory,
    "restart": scale.backlog_and_restart,
    "backlog": scale.backlog_and_restart,
}
EXAMPLES = """
ATMIQ_BENCH_DAEMON names another atmiq program to serve with.

examples:
  make bench
  make bench BENCH_ARGS="--rows queues --peers redis --processes 32 --rounds 3"
  make bench BENCH_ARGS="--rows backlog,restart --backlog 200000"
"""


def some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        words = [word for word in text.split(",") if word]
        if not set(words) <= set(known):
            raise argparse.ArgumentTypeError(f"choose from {','.join(known)}")
        return words

    return parse


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def counts(text: str) -> list[int]:
    return [count(word) for word in text.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/compare",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )

    def add(name: str, kind: Callable[[str], object], default: str, use: str) -> None:
        parser.add_argument(name, type=kind, default=default, help=f"{use} [{default}]")

    add("--rows", some_of(ROWS), ",".join(ROWS), "what to measure")
    add("--peers", some_of(PEERS), ",".join(PEERS), "against whom; may be empty")
    add("--processes", counts, "1,8,32", "for the row `queues`")
    add("--rounds", count, "5", "of each measurement")
    add("--seconds", float, "0.7", "of each measurement in a round")
    add("--depth", count, "1000", "publishes in flight")
    add("--backlog", count, "5000000", "messages in a deep backlog")
    add("--data", Path, "/var/tmp", "a folder on the disk to measure")
    add("--stage", Path, f"{ROOT}/target/release/stage", "atmiq's installation")
    parser.add_argument("--out", type=Path, help="for the results [bench, by STAGE]")
    arguments = parser.parse_args()
    if not arguments.seconds >= 0.01 or arguments.backlog < scale.SHALLOW:
        parser.error("--seconds is at least 0.01, and --backlog at least 1000")
    return arguments


def describe_machine(data: Path) -> str:
    found = ["df", "--output=fstype", str(data)]
    file_system = subprocess.check_output(found, text=True).split()[-1]
    if file_system in ("tmpfs", "ramfs"):
        raise BenchError(f"{data} is in memory, where a sync is free; pass --data DIR")
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.split(": ")[-1] for line in lines if line.startswith("model name"))
    cores = (
        f"{len(os.sched_getaffinity(0))} cores of {next(models, platform.machine())}"
    )
    return f"{cores}, Linux {platform.release()}, {file_system}."


def run(arguments: argparse.Namespace) -> None:
    stage = arguments.stage.resolve()
    daemon = Path(os.environ.get("ATMIQ_BENCH_DAEMON") or stage / "bin/atmiq").resolve()
    if not daemon.is_file():
        raise BenchError(f"there is no daemon at {daemon}; run `make stage`")
    suite = Suite(
        Site(stage, daemon, arguments.data.resolve()),
        rows=arguments.rows,
        peers=arguments.peers,
        processes=arguments.processes,
        rounds=arguments.rounds,
        seconds=arguments.seconds,
        depth=arguments.depth,
        backlog=arguments.backlog,
    )
    rounds = f"Rounds: {suite.rounds}, of {suite.seconds:g} s."
    suite.report.say(f"{describe_machine(suite.site.data)} {rounds}")
    started = time.monotonic()
    for measure in dict.fromkeys(ROWS[row] for row in suite.rows):
        measure(suite)
    suite.report.conclude()

    out = arguments.out or stage.parent / "bench"
    out.mkdir(parents=True, exist_ok=True)
    (out / "results.md").write_text("\n".join(suite.report.lines), encoding="utf-8")
    if suite.charted:
        (out / "performance.svg").write_text(chart.draw(suite.charted))
    took = time.monotonic() - started
    print(f"That took {took:.0f} s. The results are in {out}.", file=sys.stderr)


if __name__ == "__main__":
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        run(parse_arguments())
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
