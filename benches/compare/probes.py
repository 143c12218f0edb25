"""Short timings of one kind of call, each on a daemon of its own.

Each gives a sample whose units are messages, and checks what its calls left.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from atmiq import BATCH, QUEUE, Atmiq
from events import READER, SEQUENCED, load_file
from peers import Floors
from report import KIB, MIB
from sample import Sample, Series
from system import NO_LIMIT, Word
from ubf import FIELDS, PASSES

STOCK_BYTES = 32 * MIB
MOST_STOCKED = 20_000


@dataclass(frozen=True)
class Probe:
    daemon: Atmiq
    floors: Floors
    size: int
    seconds: float
    in_rust: bool

    @property
    def batch(self) -> int:
        """How many messages a call for several handles."""
        return min(BATCH, 16 * MIB // self.size)

    @property
    def stock(self) -> int:
        """How many there are to read, or for a verb to work through."""
        return min(MOST_STOCKED, STOCK_BYTES // self.size)

    def time(self, operation: str, depth: int = 1, most: int = NO_LIMIT) -> Sample:
        if self.in_rust:
            operation = f"rust:{operation.rpartition(':')[2]}"
        return self.daemon.drive(
            operation, self.size, self.seconds, calls=most // depth, depth=depth
        ).of(depth)

    def verb(self, units: int, *words: Word, stdin: bytes = b"") -> Sample:
        return self.daemon.time_command(*words, stdin=stdin)[0].of(units)

    def verb_printing(self, lines: int, *words: Word) -> Sample:
        sample, output = self.daemon.time_command(*words)
        if (printed := output.count(b"\n")) != lines:
            raise self.daemon.failure(f"{words[0]} gave {printed} lines, not {lines}")
        return sample.of(lines)

    def added(self, sample: Sample, queue: str = QUEUE) -> Sample:
        self.daemon.expect_length(int(sample.work), queue)
        return sample

    def removed(self, sample: Sample, queue: str = QUEUE) -> Sample:
        self.daemon.expect_length(self.stock - int(sample.work), queue)
        return sample

    def fill_queue(self) -> None:
        self.daemon.fill("plain", self.stock, self.size)

    def fill_topic(self) -> None:
        self.daemon.drive(
            "topics:publish-records", self.size, calls=1, depth=self.stock
        )

    def subscribe_reader(self) -> None:
        self.daemon.drive("broker:subscribe", 1, calls=1)

    def fill_reader(self) -> None:
        self.subscribe_reader()
        calls = self.stock // self.batch
        self.daemon.drive("broker:publish", self.size, calls=calls, depth=self.batch)

    def json_lines(self, template: str) -> bytes:
        """`template` has a place for a number and one for a text."""
        text = "x" * (self.size - len(template % (0, "")))
        return "".join(template % (n, text) + "\n" for n in range(self.stock)).encode()

    def floor(self, units: int, *steps: tuple[str, int]) -> Sample:
        """The sum of some operations of the floors' driver, each on so many bytes."""
        seconds = 0.0
        for operation, size in steps:
            part = min(size, MIB)
            sample = self.floors.drive(operation, part, self.seconds / 2)
            seconds += Series([sample]).percentile(50) / 1e6 * size / part
        return Sample.once(seconds, units)


def sending(p: Probe, messages: int = 1, hops: int = 1) -> Sample:
    return p.floor(messages, *[("transfer", messages * p.size)] * hops)


def storing(p: Probe, messages: int = 1) -> Sample:
    size = messages * p.size
    write = ("overwrite", 4 * KIB) if size <= 4 * KIB else ("append", size)
    return p.floor(messages, ("transfer", size), write)


def taking(p: Probe, messages: int = 1) -> Sample:
    return p.floor(messages, ("transfer", messages * p.size), ("overwrite", 4 * KIB))


def process_start(p: Probe) -> Sample:
    return min((p.verb(1, "--version") for _ in range(9)), key=lambda s: s.seconds)


def enqueue(p: Probe) -> Sample:
    return p.added(p.time("enqueue"))


def enqueue_volatile(p: Probe) -> Sample:
    return p.added(p.time("enqueue-volatile", most=p.stock))


def dequeue(p: Probe) -> Sample:
    p.fill_queue()
    return p.removed(p.time("dequeue", most=p.stock))


def dequeue_by_corrid(p: Probe) -> Sample:
    p.fill_queue()
    return p.time("native:take-by-corrid").without_pauses()


def transaction(p: Probe) -> Sample:
    p.fill_queue()
    sample = p.time("transaction")
    p.daemon.expect_length(p.stock)
    return sample


def enqueue_batch(p: Probe) -> Sample:
    return p.added(p.time("native:fill-plain", p.batch))


def dequeue_batch(p: Probe) -> Sample:
    p.fill_queue()
    return p.removed(p.time("native:dequeue-batch", p.batch, p.stock))


def served(p: Probe, operation: str, depth: int = 1) -> Sample:
    p.daemon.start_servers("echo_server", 1)
    return p.time(operation, depth)


def read_topic(p: Probe, operation: str) -> Sample:
    p.fill_topic()
    return p.time(f"topics:{operation}", p.stock)


def publish_events(p: Probe, depth: int = 1) -> Sample:
    p.subscribe_reader()
    return p.added(p.time("broker:publish", depth), READER)


def get_events(p: Probe, operation: str, depth: int = 1) -> Sample:
    p.fill_reader()
    return p.removed(p.time(f"broker:{operation}", depth, p.stock), READER)


def sequence(p: Probe) -> Sample:
    sample = p.time("native:sequence")
    p.daemon.wait_until(lambda: p.daemon.length(SEQUENCED) == sample.calls)
    return sample


def ubf(p: Probe, operation: str) -> Sample:
    passes = PASSES if p.size < KIB else 1
    return p.time(f"ubf:{operation}", passes).of(passes * FIELDS)


def put(p: Probe) -> Sample:
    body = bytes(p.size)
    return p.added(middle([p.verb(1, "put", QUEUE, stdin=body) for _ in range(9)]))


def get(p: Probe) -> Sample:
    p.fill_queue()
    return p.removed(middle([p.verb(1, "get", QUEUE) for _ in range(9)]))


def middle(runs: list[Sample]) -> Sample:
    """As if each run of a short verb had taken the median time."""
    median = sorted(runs, key=lambda sample: sample.seconds)[len(runs) // 2]
    return median.repeated(len(runs))


def import_lines(p: Probe) -> Sample:
    lines = p.json_lines('{"user_code":%9d,"body":"%s"}')
    return p.added(p.verb(p.stock, "import", QUEUE, stdin=lines))


def publish_lines(p: Probe) -> Sample:
    lines = p.json_lines('{"id":"%09d","text":"%s"}')
    sample = p.verb(p.stock, "publish", "records", stdin=lines)
    p.verb_printing(p.stock, "query", "records")
    return sample


def print_topic(p: Probe, verb: str, *options: str) -> Sample:
    p.fill_topic()
    return p.verb_printing(p.stock, verb, "records", *options)


def print_record(p: Probe) -> Sample:
    p.fill_topic()
    words = ["query", "records", "--filter", "/id = '000000007'"]
    return middle([p.verb_printing(1, *words) for _ in range(9)])


def load(p: Probe) -> Sample:
    return load_file(p.daemon, p.stock // 4, p.size)


def browse(p: Probe, *options: str) -> Sample:
    p.fill_queue()
    words = ["browse", QUEUE, "--limit", str(p.batch), *options]
    sample, output = p.daemon.time_command(*words)
    if "--json" in options and len(json.loads(output)["messages"]) != p.batch:
        raise p.daemon.failure("browse gave a short page")
    return sample.of(p.batch)


def export(p: Probe) -> Sample:
    p.fill_queue()
    return p.verb_printing(p.stock, "export", QUEUE)


def empty_queue(p: Probe, verb: str, *target: str) -> Sample:
    p.fill_queue()
    return p.removed(p.verb(p.stock, verb, QUEUE, *target, "--yes"))


def overview(p: Probe, verb: str) -> Sample:
    p.fill_queue()
    return middle([p.verb(1, verb) for _ in range(9)])


def backup_file(p: Probe) -> Path:
    return p.floors.folder / f"backup-{p.daemon.pid}"


def backup(p: Probe) -> Sample:
    p.fill_queue()
    return p.verb(p.stock, "backup", backup_file(p))


def restore(p: Probe) -> Sample:
    backup(p)
    return p.verb(p.stock, "restore", backup_file(p), "--data", p.daemon.folder / "new")


def check(p: Probe) -> Sample:
    p.fill_queue()
    p.daemon.stop()
    return p.verb(p.stock, "check", "--data", p.daemon.folder)
