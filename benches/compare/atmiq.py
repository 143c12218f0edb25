"""A private atmiq daemon with its default settings, and what /proc says of it."""

import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from peers import LOOPBACK, free_ports
from report import MIB
from sample import Sample
from system import ROOT, Site, System, Word, build

BATCH = 1000
QUEUE = "QSPACE/BENCH"
SPACE = '[space.QSPACE.queue."@"]\n'
BROKER = f"[broker]\nadl = [{json.dumps(f'{ROOT}/benches/drivers/bench.adl')}]\n"
NETWORK = """
[network]
listen = "{address}"
certificate = "tls/server.pem"
key = "tls/server.key"
client_ca = "tls/ca.pem"

[[allow]]
who = ["net:bench"]
all = true
"""


def read_counters(path: Path) -> dict[str, int]:
    lines = (line.split() for line in path.read_text().splitlines())
    return {w[0].rstrip(":"): int(w[1]) for w in lines if w[1:] and w[1].isdigit()}


def activity(pid: int) -> tuple[int, float]:
    """How often a process and its children have gone to sleep, and their CPU seconds."""
    sleeps, seconds = 0, 0.0
    for task in Path(f"/proc/{pid}/task").iterdir():
        sleeps += read_counters(task / "status")["voluntary_ctxt_switches"]
        fields = (task / "stat").read_text().rpartition(")")[2].split()
        seconds += sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")
        for child in (task / "children").read_text().split():
            more_sleeps, more_seconds = activity(int(child))
            sleeps, seconds = sleeps + more_sleeps, seconds + more_seconds
    return sleeps, seconds


class Atmiq(System):
    driver = "xatmi"
    stop_signal = signal.SIGTERM

    def __init__(
        self, site: Site, config: str = "", *, store: str = "", tls: bool = False
    ) -> None:
        super().__init__(site)
        self.name = site.name
        self.config, self.store = SPACE + config, store
        self.tls_address = f"tls://{LOOPBACK}:{free_ports(1)[0]}" if tls else ""

    def start(self) -> None:
        self.environment["ATMIQ_ADDR"] = str(self.socket)
        self.log.unlink(missing_ok=True)
        config = self.sockets / "atmiq.toml"
        config.write_text(self.config + self.set_up_tls())
        place = ["--store", self.store] if self.store else ["--data", str(self.folder)]
        self.pid = self.spawn(self.site.daemon, "serve", "--config", config, *place).pid
        self.wait_for_log("atmiq ready", pause=0.002)

    def suspend(self) -> None:
        """With a PostgreSQL store it would lose its lease, and it puts nothing off."""
        if not self.store:
            super().suspend()

    def set_up_tls(self) -> str:
        if not self.tls_address:
            return ""
        self.command("cert", "tls", "--client", "bench")
        files = {"CA": "ca.pem", "CERT": "bench.pem", "KEY": "bench.key"}
        for name, file in files.items():
            self.environment[f"ATMIQ_{name}_FILE"] = str(self.sockets / "tls" / file)
        return NETWORK.format(address=self.tls_address)

    @contextmanager
    def over_tls(self) -> Iterator[None]:
        self.environment["ATMIQ_ADDR"] = self.tls_address
        try:
            yield
        finally:
            self.environment["ATMIQ_ADDR"] = str(self.socket)

    def command(self, *words: Word, stdin: bytes = b"") -> bytes:
        return self.output_of(self.site.daemon, *words, stdin=stdin)

    def ask(self, *words: Word) -> Any:
        return json.loads(self.command(*words, "--json"))

    def time_command(self, *words: Word, stdin: bytes = b"") -> tuple[Sample, bytes]:
        with self.awake():
            started = time.monotonic()
            output = self.command(*words, stdin=stdin)
            return Sample.once(time.monotonic() - started), output

    def start_servers(self, program: str, count: int) -> None:
        """They offer ECHO."""
        built = build(self.site, program)
        with self.awake():
            for _ in range(count):
                self.spawn(built)
            self.wait_until(
                lambda: sum(entry["servers"] for entry in self.ask("services")) == count
            )

    def length(self, queue: str) -> int:
        return sum(entry["depth"] for entry in self.ask("ls", queue))

    def expect_length(self, messages: int, queue: str = QUEUE) -> None:
        if (length := self.length(queue)) != messages:
            raise self.failure(f"{queue} holds {length} messages, not {messages}")

    def clear(self, messages: int, size: int, queue: str = QUEUE) -> None:
        self.expect_length(messages, queue)
        if messages:
            self.command("purge", queue, "--yes")

    def fill(self, kind: str, messages: int, size: int, by: str = "native") -> None:
        """Enqueues messages of a kind that the driver `by` has, in batches."""
        depth = min(BATCH, max(1, MIB // size))
        batches, rest = divmod(messages, depth)
        self.drive(f"{by}:fill-{kind}", size, processes=4, calls=batches, depth=depth)
        if rest:
            self.drive(f"{by}:fill-{kind}", size, calls=1, depth=rest)

    def restart(self) -> Sample:
        """Times the new process from its start until it serves."""
        self.stop()
        with self.awake():
            started = time.monotonic()
            self.start()
            return Sample.once(time.monotonic() - started)

    def drop_page_cache(self) -> None:
        for path in self.folder.iterdir():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def resident_bytes(self) -> int:
        return read_counters(Path(f"/proc/{self.pid}/status"))["VmRSS"] * 1024
