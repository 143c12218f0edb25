"""Measures atmiq against its peers, the machine's floors and another build of itself."""

import argparse
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path

import baseline
import chart
import events
import queues
import scale
import services
import setups
import survey
import ubf
from peers import PEERS
from report import Table
from suite import Suite
from system import ROOT, BenchError, Site

ROWS: dict[str, Callable[[Suite], None]] = {
    "queues": queues.queues,
    "transaction": queues.transaction,
    "large": queues.large,
    "volatile": queues.volatile,
    "cold": queues.cold,
    "call": services.call,
    "large-call": services.large_call,
    "forward": services.forward,
    "forward-pg": services.forward_with_database,
    "crowd": services.crowd,
    "publish": events.publish,
    "query": events.query,
    "broker": events.broker,
    "load": events.load,
    "ubf": ubf.calls,
    "ubf-table": ubf.table,
    "restart": scale.restart,
    "delayed": scale.delayed,
    "selection": scale.selection,
    "memory": scale.memory,
    "idle": scale.idle,
    "setups": setups.setups,
}
MACHINE = Table("The machine", ("Processor", "Cores", "Linux", "File system"), 4)
EXAMPLES = """
ATMIQ_BENCH_DAEMON names another atmiq program to serve with.

examples:
  make bench
  make bench BENCH_ARGS="--rows queues --peers redis --processes 32 --rounds 3"
  make bench BENCH_ARGS="--rows restart --backlog 200000 --baseline HEAD~5"
  make bench BENCH_ARGS="--survey topics,queries --through C,TLS"
"""
FAILURES = (BenchError, OSError, subprocess.SubprocessError)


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
    add(
        "--baseline", str, baseline.RELEASE, "a commit or an installation; may be empty"
    )
    add("--processes", counts, "1,8,32", "for the row `queues`")
    add("--rounds", count, "4", "of each measurement")
    add("--seconds", float, "0.6", "of each measurement in a round")
    add("--backlog", count, "5000000", "messages in a deep backlog")
    add("--data", Path, "/var/tmp", "a folder on the disk to measure")
    add("--stage", Path, f"{ROOT}/target/release/stage", "atmiq's installation")
    parser.add_argument(
        "--docs", type=Path, help="a manual in which to replace the tables measured"
    )
    families = ",".join(survey.FAMILIES)
    parser.add_argument(
        "--survey",
        nargs="?",
        type=some_of(survey.FAMILIES),
        const=families,
        metavar="FAMILIES",
        help=f"in place of the rows, time calls through each interface [{families}]",
    )
    interfaces = survey.INTERFACES
    add("--through", some_of(interfaces), ",".join(interfaces), "for the survey")
    arguments = parser.parse_args()
    if not arguments.seconds >= 0.01 or arguments.backlog < scale.SHALLOW:
        parser.error("--seconds is at least 0.01, and --backlog at least 1000")
    return arguments


def describe_machine(data: Path) -> list[str]:
    found = ["df", "--output=fstype", str(data)]
    file_system = subprocess.check_output(found, text=True).split()[-1]
    if file_system in ("tmpfs", "ramfs"):
        raise BenchError(f"{data} is in memory, where a sync is free; pass --data DIR")
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.split(": ")[-1] for line in lines if line.startswith("model name"))
    cores = str(len(os.sched_getaffinity(0)))
    linux = platform.release().partition("-")[0]
    return [next(models, platform.machine()), cores, linux, file_system]


def make_suite(arguments: argparse.Namespace, drivers: Path) -> Suite:
    stage, data = arguments.stage.resolve(), arguments.data.resolve()
    daemon = Path(os.environ.get("ATMIQ_BENCH_DAEMON") or stage / "bin/atmiq").resolve()
    if not daemon.is_file():
        raise BenchError(f"there is no daemon at {daemon}; run `make stage`")

    @cache
    def other_build() -> Site | None:
        if not arguments.baseline:
            return None
        other = baseline.installation(arguments.baseline, stage.parent)
        return Site("baseline", other, other / "bin/atmiq", data, drivers / "baseline")

    return Suite(
        Site("atmiq", stage, daemon, data, drivers / "atmiq"),
        baseline=other_build,
        peers=arguments.peers,
        processes=arguments.processes,
        rounds=arguments.rounds,
        seconds=arguments.seconds,
        backlog=arguments.backlog,
    )


def run(arguments: argparse.Namespace, drivers: Path) -> None:
    suite = make_suite(arguments, drivers)
    suite.report.add(MACHINE, *describe_machine(suite.site.data))
    if arguments.survey is not None:
        survey.survey(suite, arguments.survey, arguments.through)
        return
    failed: list[str] = []
    took: list[str] = []
    for row in dict.fromkeys(arguments.rows):
        started = time.monotonic()
        if took:
            # The disk would otherwise still be busy with the last row's files.
            os.sync()
        try:
            ROWS[row](suite)
        except FAILURES as error:
            print(f"bench: {row}: {error}", file=sys.stderr)
            failed.append(row)
        took.append(f"{row} {time.monotonic() - started:.0f}")
    print(f"\nSeconds taken: {', '.join(took)}", file=sys.stderr)
    if arguments.docs:
        suite.report.write_into(arguments.docs)
        if suite.charted:
            (arguments.docs / "performance.svg").write_text(chart.draw(suite.charted))
    if failed:
        raise BenchError(f"these rows failed: {','.join(failed)}")


if __name__ == "__main__":
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="atmiq-bench-") as folder:
            run(parse_arguments(), Path(folder))
    except FAILURES as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
