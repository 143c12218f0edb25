"""The rows that set atmiq against peers and floors."""

from functools import partial

from atmiq import Atmiq
from peers import PEERS, Floors
from sample import Sample, Series
from suite import Suite
from system import System

KIB = 1 << 10
MIB = 1 << 20
PAGE = 4 * KIB
PUBLICATION = 100
CROWD = 32
STOCK = 2000
"""How many messages are queued while transactions take and put."""
VOLATILE_CALLS = 200_000
"""Their bodies fit the default max_volatile_bytes."""
LEAD_OVER_PEERS = {"enqueue": 1.3, "dequeue": 1.1}


def counted(processes: int) -> str:
    return "1 process" if processes == 1 else f"{processes} processes"


def put_and_take(
    system: System, seconds: float, size: int, processes: int
) -> dict[str, Sample]:
    if isinstance(system, Floors):
        floor = system.drive(
            "append" if size == MIB else "overwrite", max(size, PAGE), seconds=seconds
        )
        return {"enqueue": floor, "dequeue": floor}
    drive = partial(system.drive, size=size, processes=processes)
    put = drive("enqueue", seconds=seconds)
    taken = drive("dequeue", seconds=1.5 * seconds, calls=put.calls)
    system.empty(put.calls - taken.calls, size)
    return {"enqueue": put, "dequeue": taken}


def compare_queues(
    suite: Suite, systems: list[System], size: int, processes: int
) -> dict[str, dict[str, Series]]:
    """By operation, then system."""
    play = partial(put_and_take, size=size, processes=processes)
    results = list(zip(systems, suite.alternate(systems, play), strict=True))
    return {
        operation: {
            system.name: Series(both[operation] for both in rounds)
            for system, rounds in results
        }
        for operation in ("enqueue", "dequeue")
    }


def judge_queues(
    suite: Suite, work: str, lead: float, processes: int, results: dict[str, Series]
) -> None:
    report, peers = suite.report, dict(results)
    ours, floor = peers.pop(Atmiq.name), peers.pop(Floors.name, None)
    if peers:
        best = max(peers, key=lambda name: peers[name].rate)
        ratio = ours.rate / peers[best].rate
        report.at_least(work, f"rate ÷ {best}'s", ratio, lead if processes > 1 else 1)
        if processes >= CROWD:
            ratio = ours.percentile(99) / peers[best].percentile(99)
            report.at_most(work, f"p99 ÷ {best}'s", ratio, 1)
    if floor:
        report.note(work, "time ÷ the sync floor", floor.rate / ours.rate)


def queues(suite: Suite) -> None:
    with suite.contenders(*PEERS) as contenders, Floors(suite.site) as floors:
        for processes in suite.processes:
            systems = [*contenders, floors] if processes == 1 else contenders
            compared = compare_queues(suite, systems, KIB, processes)
            for operation, results in compared.items():
                work = f"1 KiB {operation}, {counted(processes)}"
                suite.report.rates(work, "Calls a second", results)
                suite.charted.setdefault(operation, {})[processes] = results
                lead = LEAD_OVER_PEERS[operation]
                judge_queues(suite, work, lead, processes, results)


def report_duel(
    suite: Suite, work: str, unit: str, results: dict[str, Series], target: float
) -> None:
    suite.report.rates(work, unit, results)
    ours = results.pop(Atmiq.name)
    for name, theirs in results.items():
        suite.report.at_least(work, f"rate ÷ {name}'s", ours.rate / theirs.rate, target)


def transaction(suite: Suite) -> None:
    def play(system: System, seconds: float) -> Sample:
        system.drive("enqueue", KIB, processes=CROWD, calls=STOCK)
        sample = system.drive("transaction", KIB, processes=CROWD, seconds=seconds)
        system.empty(STOCK, KIB)
        return sample

    with suite.contenders("postgresql") as systems:
        rounds = suite.alternate(systems, play)
    results = {s.name: Series(r) for s, r in zip(systems, rounds, strict=True)}
    work = f"Begin, dequeue, enqueue, commit, {counted(CROWD)}"
    report_duel(suite, work, "Transactions a second", results, 2)


def publish(suite: Suite) -> None:
    def play(system: System, seconds: float) -> Sample:
        return system.drive("publish", PUBLICATION, seconds=seconds, depth=suite.depth)

    with suite.contenders("redis") as systems:
        rounds = suite.alternate(systems, play)
    pairs = zip(systems, rounds, strict=True)
    results = {system.name: Series(samples, suite.depth) for system, samples in pairs}
    work = f"Publish of {PUBLICATION} bytes, {suite.depth:,} in flight"
    report_duel(suite, work, "Messages a second", results, 1)


def volatile(suite: Suite) -> None:
    def play(system: System, seconds: float) -> Sample:
        if isinstance(system, Floors):
            return system.drive("round-trip", 8, seconds=seconds)
        put = system.drive(
            "enqueue-volatile", KIB, seconds=seconds, calls=VOLATILE_CALLS
        )
        system.empty(put.calls, KIB)
        return put

    with Atmiq(suite.site) as atmiq, Floors(suite.site) as floors:
        ours, floor = map(Series, suite.alternate([atmiq, floors], play))
    work = "Volatile 1 KiB enqueue, 1 process"
    suite.report.rates(work, "Calls a second", {atmiq.name: ours, floors.name: floor})
    suite.report.at_most(
        work, "time ÷ the round-trip floor", floor.rate / ours.rate, 1.5
    )


def large(suite: Suite) -> None:
    with Atmiq(suite.site) as atmiq, Floors(suite.site) as floors:
        compared = compare_queues(suite, [atmiq, floors], MIB, 1)
    for operation, results in compared.items():
        work = f"1 MiB {operation}, 1 process"
        suite.report.rates(work, "MiB a second", results)
        ratio = results[atmiq.name].rate / results[floors.name].rate
        suite.report.at_least(work, "rate ÷ plain synced writes", ratio, 0.5)
