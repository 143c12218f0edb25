"""The rows about a deep backlog: what it does to dequeues, memory and restarts."""

import time
from functools import partial
from statistics import median

from atmiq import Atmiq
from report import LATENCY_TITLES, latencies, number, spread
from sample import Sample, Series
from suite import Suite

SMALL = 16
KIB = 1 << 10
SHALLOW = 1000
MAX_RESTARTS = 3
BYTES_PER_MESSAGE = 200
ENOUGH_TO_WEIGH = 100_000
"""Fewer messages can hide in what the allocator already holds."""
CACHE_FILLER = (1024, 64 * KIB)
"""A count and a size of messages that is more than the store's cache holds."""
SELECTORS = {
    "plain": "take-next",
    "by correlation id": "take-by-corrid",
    "by message id": "take-by-id",
}

# How long a daemon may take to give back idle disk space and memory.
TIDYING_SECONDS = 30


def take(daemon: Atmiq, seconds: float, operation: str) -> Sample:
    return daemon.drive(operation, SMALL, seconds=seconds)


def compare_depths(suite: Suite, deep: Atmiq, kind: str, described: str) -> None:
    rows = []
    with Atmiq(suite.site) as shallow:
        shallow.fill(kind, SHALLOW, SMALL)
        for selector, operation in SELECTORS.items():
            play = partial(take, operation=operation)
            far, near = map(Series, suite.alternate([deep, shallow], play))
            for depth, series in ((suite.backlog, far), (SHALLOW, near)):
                mean = spread(series.mean_latency, series.mean_latencies)
                rows.append([selector, f"{depth:,}", mean, *latencies(series)])
            suite.report.at_most(
                f"Dequeue {selector}, behind {suite.backlog:,} {described}",
                f"time ÷ that behind {SHALLOW:,}",
                far.mean_latency / near.mean_latency,
                1.25,
            )
    columns = ["Dequeue", "Backlog", "Mean µs: median (range)", *LATENCY_TITLES]
    suite.report.table(f"Dequeue behind {described} messages", columns, rows)


def time_restarts(suite: Suite, daemon: Atmiq) -> None:
    """Leaves the whole backlog in `daemon`."""
    tenth = suite.backlog // 10
    rows, paces = [], []
    for added, count in ((tenth, tenth), (suite.backlog - tenth, suite.backlog)):
        daemon.fill("correlated", added, SMALL)
        times = sorted(daemon.restart() for _ in range(min(suite.rounds, MAX_RESTARTS)))
        resident = number(daemon.resident_bytes() / 1e6)
        rows.append([f"{count:,}", spread(median(times), times), resident])
        paces.append(median(times) / count)
        suite.report.note(f"Restart with {count:,}", "seconds", median(times))
    columns = ["Messages", "Seconds: median (range)", "Resident MB"]
    suite.report.table("Restart", columns, rows)
    measure = f"time for each message ÷ that with {tenth:,}"
    work = f"Restart with {suite.backlog:,}"
    suite.report.at_most(work, measure, paces[1] / paces[0], 1.5)


def count_restart_reads(suite: Suite) -> None:
    count = max(suite.backlog // 100, 10_000)
    with Atmiq(suite.site) as daemon:
        daemon.restart()
        when_empty = daemon.bytes_read()
        daemon.fill("plain", count, KIB)
        daemon.restart()
        share = (daemon.bytes_read() - when_empty) / (count * KIB)
    work = f"Restart with {count:,} of 1 KiB"
    suite.report.at_most(work, "bytes read ÷ bytes of bodies", share, 0.25)


def backlog_and_restart(suite: Suite) -> None:
    """The two rows share a store, which takes long to fill."""
    with Atmiq(suite.site) as deep:
        if "restart" in suite.rows:
            count_restart_reads(suite)
            time_restarts(suite, deep)
        else:
            deep.fill("correlated", suite.backlog, SMALL)
        if "backlog" not in suite.rows:
            return
        compare_depths(suite, deep, "correlated", "ready, non-matching")
    with Atmiq(suite.site) as deep:
        grown = growth(deep, "delayed", suite.backlog, SMALL)[1]
        compare_depths(suite, deep, "delayed", "delayed")
    judge_memory(suite, suite.backlog, "delayed, with correlation ids", grown)


def judge_memory(suite: Suite, count: int, shape: str, each: float) -> None:
    work = f"Memory, {count:,} {shape}"
    if count < ENOUGH_TO_WEIGH:
        suite.report.note(work, "bytes for each message; too few to judge", each)
    else:
        suite.report.at_most(work, "bytes for each message", each, BYTES_PER_MESSAGE)


def growth(daemon: Atmiq, kind: str, count: int, size: int) -> tuple[int, float]:
    """Resident bytes once the cache is full, and what each message adds to that."""
    daemon.fill(kind, *CACHE_FILLER)
    fixed = daemon.resident_bytes()
    daemon.fill(kind, count, size)
    return fixed, (daemon.resident_bytes() - fixed) / count


def memory(suite: Suite) -> None:
    count, rows = suite.backlog // 10, []
    for kind, ids in (("plain", "without"), ("correlated", "with")):
        for size in (SMALL, KIB):
            with Atmiq(suite.site) as daemon:
                fixed, each = growth(daemon, kind, count, size)
            shape = f"of {size:,} bytes, {ids} correlation ids"
            rows.append([f"{count:,} {shape}", number(fixed / 1e6), number(each)])
            judge_memory(suite, count, shape, each)
    suite.report.table("Memory", ["Messages", "Fixed MB", "Bytes for each"], rows)


def idle(suite: Suite) -> None:
    """A daemon that has served, and has had time to tidy up."""
    span = 5 * suite.seconds
    with Atmiq(suite.site) as daemon:
        put = daemon.drive("enqueue", KIB, processes=8, seconds=suite.seconds)
        daemon.empty(put.calls, KIB)
        time.sleep(TIDYING_SECONDS)
        sleeps, cpu = daemon.activity()
        time.sleep(span)
        later_sleeps, later_cpu = daemon.activity()
        resident = daemon.resident_bytes()
    work = f"Idle for {span:g} s"
    suite.report.at_most(work, "resident MB", resident / 1e6, 30)
    suite.report.at_most(work, "processor seconds", later_cpu - cpu, 0)
    suite.report.at_most(work, "wake-ups", later_sleeps - sleeps, 0)
