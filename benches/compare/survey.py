"""Every family of calls through every interface, with the worst gaps first."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

import probes
from atmiq import BROKER, Atmiq
from events import KEYED, SEQUENCER
from peers import Floors
from probes import Probe
from report import KIB, MIB, Table, duration, number, sized
from sample import Sample
from services import FORWARDING
from suite import Suite
from ubf import VALUE

GAPS = Table(
    "Gaps",
    ("Work", "Size", "Through", "Against", "Time for each", "The other", "Gap"),
    text_columns=4,
)
Timing = Callable[[Probe], Sample]
C, RUST, TLS, COMMAND = INTERFACES = ("C", "Rust", "TLS", "command")
NO_RUST = (C, TLS)
IN_FLIGHT = 16


@dataclass(frozen=True)
class Work:
    """C is set against `reference`, and every other interface against C."""

    name: str
    timing: Timing | None
    reference: "Work | None" = None
    through: tuple[str, ...] = (C, RUST, TLS)
    verb: Timing | None = None
    """The same work through the command."""
    sizes: tuple[int, ...] = (KIB, MIB)


def verb(name: str, timing: Timing, reference: Work | None) -> Work:
    sizes = (KIB, MIB) if reference else (KIB,)
    return Work(name, None, reference, through=(), verb=timing, sizes=sizes)


def ubf(name: str, operation: str) -> Work:
    timing = partial(probes.ubf, operation=operation)
    return Work(name, timing, COPYING, through=(C,), sizes=(VALUE, 64 * KIB))


COPYING = Work("`memcpy`", partial(probes.ubf, operation="copy"))
SENDING = Work("a socket", probes.sending)
ECHOING = Work("a socket, twice", partial(probes.sending, hops=2))
STREAMING = Work("a socket, in bulk", lambda p: probes.sending(p, p.batch))
STORING = Work("a socket and a synced write", probes.storing)
STORING_MANY = Work(f"{STORING.name}, in bulk", lambda p: probes.storing(p, p.batch))
TAKING = Work("a socket and a sync", probes.taking)
TAKING_MANY = Work(f"{TAKING.name}, in bulk", lambda p: probes.taking(p, p.batch))

ENQUEUE = Work("enqueue", probes.enqueue, STORING, verb=probes.put)
DEQUEUE = Work("dequeue", probes.dequeue, TAKING, verb=probes.get)
TRANSACTION = Work("transaction", probes.transaction, STORING)
PUT_MANY = Work(
    "batch enqueue", probes.enqueue_batch, STORING_MANY, verb=probes.import_lines
)
TAKE_MANY = Work("batch dequeue", probes.dequeue_batch, TAKING_MANY)
CALL = Work("`tpcall`", lambda p: probes.served(p, "call"), ECHOING, NO_RUST)
QUERY = Work(
    "query of all",
    lambda p: probes.read_topic(p, "query-all"),
    STREAMING,
    verb=lambda p: probes.print_topic(p, "query"),
)

FAMILIES: dict[str, list[Work]] = {
    "queues": [
        ENQUEUE,
        DEQUEUE,
        Work("volatile enqueue", probes.enqueue_volatile, SENDING),
        Work("dequeue by correlation id", probes.dequeue_by_corrid, DEQUEUE, NO_RUST),
    ],
    "transactions": [TRANSACTION],
    "batches": [PUT_MANY, TAKE_MANY],
    "services": [
        CALL,
        Work(
            f"`tpacall`, {IN_FLIGHT} in flight",
            lambda p: probes.served(p, "call-many", IN_FLIGHT),
            CALL,
            NO_RUST,
        ),
        Work(
            "request and reply",
            lambda p: probes.served(p, "request-and-reply"),
            TRANSACTION,
            NO_RUST,
        ),
    ],
    "topics": [
        Work("one publish", lambda p: p.time("topics:publish-one"), ENQUEUE),
        Work(
            "publish of keyed JSON",
            lambda p: p.time("topics:publish-records", p.stock),
            PUT_MANY,
            verb=probes.publish_lines,
        ),
        Work(
            "replay",
            lambda p: probes.read_topic(p, "replay"),
            STREAMING,
            verb=lambda p: probes.print_topic(
                p, "subscribe", "--from=epoch", "--until-completed"
            ),
        ),
    ],
    "queries": [
        QUERY,
        Work(
            "ordered query",
            lambda p: probes.read_topic(p, "query-ordered"),
            QUERY,
            verb=lambda p: probes.print_topic(p, "query", "--order-by=/id DESC"),
        ),
        Work(
            "query of one key, by filter",
            lambda p: probes.read_topic(p, "query-by-filter").of(1),
            SENDING,
            verb=probes.print_record,
        ),
    ],
    "broker": [
        Work("`awPublishEvent`", probes.publish_events, ENQUEUE, NO_RUST),
        Work("`awGetEvent`", lambda p: probes.get_events(p, "get"), DEQUEUE, NO_RUST),
        Work(
            "`awDispatch`", lambda p: probes.get_events(p, "dispatch"), DEQUEUE, NO_RUST
        ),
        Work(
            "`awPublishEvents`",
            lambda p: probes.publish_events(p, p.batch),
            PUT_MANY,
            NO_RUST,
        ),
        Work(
            "`awGetEvents`",
            lambda p: probes.get_events(p, "get-batch", p.batch),
            TAKE_MANY,
            NO_RUST,
        ),
    ],
    "sequencers": [
        Work("sequencing", probes.sequence, ENQUEUE),
        verb("`sequencer load`", probes.load, PUT_MANY),
    ],
    "ubf": [
        ubf("`Badd`", "add"),
        ubf("`Bget`", "get"),
        ubf("`Bchg`", "change"),
        ubf("`Bnext`", "next"),
        ubf("`CBfind`", "convert"),
        ubf("`Bcpy` and `Bupdate`", "update"),
    ],
    "operators": [
        verb("`browse`", probes.browse, TAKE_MANY),
        verb("`browse --full`", lambda p: probes.browse(p, "--full"), TAKE_MANY),
        verb("`browse --json`", lambda p: probes.browse(p, "--json"), TAKE_MANY),
        verb("`export`", probes.export, TAKE_MANY),
        verb("`move`", lambda p: probes.empty_queue(p, "move", "QSPACE/TO"), TAKE_MANY),
        verb("`purge`", lambda p: probes.empty_queue(p, "purge"), TAKE_MANY),
        verb("`backup`", probes.backup, PUT_MANY),
        verb("`restore`", probes.restore, PUT_MANY),
        verb("`check`", probes.check, TAKE_MANY),
        verb("`ls`", lambda p: probes.overview(p, "ls"), None),
        verb("`status`", lambda p: probes.overview(p, "status"), None),
    ],
}


@dataclass(frozen=True)
class Gap:
    labels: tuple[str, str, str, str]
    seconds: float
    reference: float


@dataclass
class Survey:
    suite: Suite
    floors: Floors
    samples: dict[tuple[Timing, int, str], Sample] = field(default_factory=dict)

    def sample(self, timing: Timing, size: int, interface: str = C) -> Sample:
        if (key := (timing, size, interface)) not in self.samples:
            config = BROKER + KEYED + SEQUENCER + FORWARDING
            seconds, is_remote = self.suite.seconds / 3, interface == TLS
            with (
                Atmiq(self.suite.site, config, tls=is_remote) as daemon,
                daemon.awake(),
                daemon.over_tls() if is_remote else nullcontext(),
            ):
                probe = Probe(daemon, self.floors, size, seconds, interface == RUST)
                self.samples[key] = timing(probe)
        return self.samples[key]

    def each(self, work: Work | None, size: int, interface: str = C) -> float:
        """The seconds for a message."""
        if not (work and work.timing):
            return 0
        sample = self.sample(work.timing, size, interface)
        return sample.seconds / sample.work

    def gaps(self, work: Work, size: int, interfaces: list[str]) -> Iterator[Gap]:
        labels = (work.name, sized(size))
        for interface in (it for it in work.through if it in interfaces):
            other = work.reference if interface == C else work
            against = other.name if other and other is not work else C
            seconds = self.each(work, size, interface)
            yield Gap((*labels, interface, against), seconds, self.each(other, size))
        if work.verb and COMMAND in interfaces:
            other = work if work.timing else work.reference
            names = [C if other is work else other.name] if other else []
            against = " and ".join([*names, "a process's start"])
            run = self.sample(work.verb, size)
            start = self.sample(probes.process_start, KIB).seconds / run.units
            reference = self.each(other, size) + start
            yield Gap((*labels, COMMAND, against), run.seconds / run.work, reference)


def survey(suite: Suite, families: list[str], interfaces: list[str]) -> None:
    with Floors(suite.site) as floors:
        taken = Survey(suite, floors)
        gaps = [
            gap
            for family in families
            for work in FAMILIES[family]
            for size in work.sizes
            for gap in taken.gaps(work, size, interfaces)
        ]
    for gap in sorted(gaps, key=lambda gap: gap.reference / gap.seconds):
        times = [duration(gap.seconds), duration(gap.reference)]
        suite.report.add(GAPS, *gap.labels, *times, number(gap.seconds / gap.reference))
