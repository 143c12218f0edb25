"""The rows about a deep backlog, memory and idleness."""

import time
from contextlib import ExitStack
from functools import partial

from atmiq import BROKER, Atmiq, activity
from report import KIB, Table, number
from sample import Sample, Series
from suite import Suite

BACKLOGS = Table("Backlogs")
MEMORY = Table("Memory", ("Messages", "atmiq", "Baseline", "Ratio"), text_columns=1)
IDLE = Table(
    "Idleness",
    ("Process", "Wake-ups a second", "Share of a core, %", "Resident MB"),
    text_columns=1,
)
SMALL = 16
SHALLOW = 1000
CACHE_FILLER = (2048, 64 * KIB)
"""A count and a size of messages that is more than the store's caches hold."""
SELECTORS = {
    "Dequeue": "native:take-next",
    "Dequeue by correlation id": "native:take-by-corrid",
    "Dequeue by message id": "native:take-by-id",
}
SHAPES = {
    "Ready, 1 KiB": ("plain", KIB),
    "Ready, 16 bytes, with correlation ids": ("correlated", SMALL),
    "Delayed, 16 bytes, with correlation ids": ("delayed", SMALL),
}
TIDYING_SECONDS = 30
"""How long a daemon may take to give back idle disk space and memory."""
WATCHED_SECONDS = 3


def take(daemon: Atmiq, operation: str, seconds: float) -> Sample:
    return daemon.drive(operation, SMALL, seconds).without_pauses()


def compare_depths(suite: Suite, deep: Atmiq, kind: str, described: str) -> None:
    with Atmiq(suite.site) as shallow:
        shallow.fill(kind, SHALLOW, SMALL)
        for selector, operation in SELECTORS.items():
            daemons = {"atmiq": deep, f"behind {SHALLOW:,}": shallow}
            results = suite.shortened(0.3).alternate(
                {name: partial(take, it, operation) for name, it in daemons.items()}
            )
            work = f"{selector}, behind {described}"
            suite.report.compare(BACKLOGS, work, results.pop("atmiq"), results, None)


def time_restarts(daemon: Atmiq, messages: int, times: int) -> Series:
    samples = [daemon.restart() for _ in range(times)]
    daemon.expect_length(messages)
    return Series(samples)


def restart(suite: Suite) -> None:
    count, tenth = suite.backlog, suite.backlog // 10
    with suite.builds() as (ours, *baseline):
        ours.fill("correlated", tenth, SMALL)
        tenths = time_restarts(ours, tenth, 3).samples
        ours.fill("correlated", count - tenth, SMALL)
        whole = time_restarts(ours, count, 2)
        others = {f"ten with {tenth:,}": Series(s.of(0.1) for s in tenths)}
        for daemon in baseline:
            daemon.fill("correlated", count, SMALL)
            others[daemon.name] = time_restarts(daemon, count, 1)
        suite.report.compare(BACKLOGS, f"Restart with {count:,}", whole, others, None)
        compare_depths(suite, ours, "correlated", f"{count:,} ready")


def delayed(suite: Suite) -> None:
    with Atmiq(suite.site) as deep:
        deep.fill("delayed", suite.backlog, SMALL)
        compare_depths(suite, deep, "delayed", f"{suite.backlog:,} delayed")
        deep.expect_length(suite.backlog)


def selection(suite: Suite) -> None:
    count = suite.backlog // 5
    for kind, operation, work in (
        (
            "grouped",
            "native:take-next",
            f"Dequeue, behind {count:,} of a blocked group",
        ),
        ("labelled", "selection:take-by-header", f"Dequeue by header, among {count:,}"),
    ):
        with Atmiq(suite.site) as deep, Atmiq(suite.site) as shallow:
            deep.fill(kind, count, SMALL, by="selection")
            if kind == "grouped":
                deep.drive("selection:block-group", SMALL, calls=1)
            shallow.fill("plain", SHALLOW, SMALL)
            results = suite.shortened(0.3).alternate(
                {
                    "atmiq": partial(take, deep, operation),
                    "a plain dequeue": partial(take, shallow, "native:take-next"),
                }
            )
            deep.expect_length(count)
        suite.report.compare(BACKLOGS, work, results.pop("atmiq"), results, None)


def growth(daemon: Atmiq, kind: str, count: int, size: int) -> float:
    """The resident bytes that a message adds, once the caches are full."""
    daemon.fill(kind, *CACHE_FILLER)
    daemon.fill(kind, count // 2, size)
    before = daemon.resident_bytes()
    daemon.fill(kind, count, size)
    grown = daemon.resident_bytes() - before
    daemon.expect_length(CACHE_FILLER[0] + count // 2 + count)
    return grown / count


def memory(suite: Suite) -> None:
    for shape, (kind, size) in SHAPES.items():
        with suite.builds() as daemons:
            ours, *rest = (growth(d, kind, suite.backlog // 10, size) for d in daemons)
        cells = [number(rest[0]), number(rest[0] / ours)] if rest and ours else ["", ""]
        suite.report.add(MEMORY, shape, number(ours), *cells)


def idle(suite: Suite) -> None:
    """Each process has worked, and has had time to tidy up."""
    with ExitStack() as running:
        alone, waited_on = (
            running.enter_context(Atmiq(suite.site, BROKER)) for _ in range(2)
        )
        for daemon in (alone, waited_on):
            running.enter_context(daemon.awake())
            put = daemon.drive("enqueue", KIB, suite.seconds, processes=8)
            daemon.drive("dequeue", KIB, processes=8, calls=put.calls)
        waited_on.start_servers("echo_server", 1)
        server = waited_on.processes[-1].pid
        waited_on.drive("call", KIB, suite.seconds)
        dispatch = waited_on.driver_command("broker:dispatch")
        watched = {
            "A daemon with no clients": alone.pid,
            "A daemon with the two below": waited_on.pid,
            "A server that waits for a call": server,
            "`awDispatch` for four clients": waited_on.spawn(*dispatch, 1, 1, 1, 1).pid,
        }
        time.sleep(TIDYING_SECONDS)
        before = {name: activity(pid) for name, pid in watched.items()}
        time.sleep(WATCHED_SECONDS)
        if any(process.poll() is not None for process in waited_on.processes):
            raise waited_on.failure("a process that should wait has ended")
        resident = {
            it.pid: number(it.resident_bytes() / 1e6) for it in (alone, waited_on)
        }
        for name, pid in watched.items():
            sleeps, seconds = (
                (later - earlier) / WATCHED_SECONDS
                for earlier, later in zip(before[name], activity(pid), strict=True)
            )
            cells = [number(sleeps), number(100 * seconds), resident.get(pid, "")]
            suite.report.add(IDLE, name, *cells)
