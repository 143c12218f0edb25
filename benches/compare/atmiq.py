"""A private atmiq daemon with its default settings, and what /proc says of it."""

import os
import signal
import time
from pathlib import Path

from system import System

BATCH = 1000
BATCH_BYTES = 1 << 20


def read_counters(path: Path) -> dict[str, int]:
    lines = (line.split() for line in path.read_text().splitlines())
    return {w[0].rstrip(":"): int(w[1]) for w in lines if w[1:] and w[1].isdigit()}


class Atmiq(System):
    name = "atmiq"
    stop_signal = signal.SIGTERM

    def start(self) -> None:
        self.environment["ATMIQ_ADDR"] = str(self.socket)
        self.log.unlink(missing_ok=True)
        daemon = self.spawn(self.site.daemon, "serve", "--data", self.folder)
        self.proc = Path(f"/proc/{daemon.pid}")
        self.wait_for_log("atmiq ready", pause=0.002)

    def driver_for(self, operation: str) -> str:
        is_native = operation.startswith(("publish", "fill-", "take-"))
        return "native" if is_native else "xatmi"

    def fill(self, kind: str, messages: int, size: int) -> None:
        """Enqueues `plain`, `correlated` or `delayed` messages, in batches."""
        depth = min(BATCH, max(1, BATCH_BYTES // size))
        batches, rest = divmod(messages, depth)
        self.drive(f"fill-{kind}", size, processes=4, calls=batches, depth=depth)
        if rest:
            self.drive(f"fill-{kind}", size, calls=1, depth=rest)

    def restart(self) -> float:
        """Gives the seconds from the new process's start until it serves."""
        self.stop()
        started = time.monotonic()
        self.start()
        return time.monotonic() - started

    def resident_bytes(self) -> int:
        return read_counters(self.proc / "status")["VmRSS"] * 1024

    def bytes_read(self) -> int:
        """By system calls, and through mapped files."""
        mapped = read_counters(self.proc / "status")["RssFile"] * 1024
        return read_counters(self.proc / "io")["rchar"] + mapped

    def activity(self) -> tuple[int, float]:
        """How often its threads have gone to sleep, and its processor seconds."""
        threads = map(read_counters, self.proc.glob("task/*/status"))
        sleeps = sum(thread["voluntary_ctxt_switches"] for thread in threads)
        fields = (self.proc / "stat").read_text().rpartition(")")[2].split()
        user, system = map(int, fields[11:13])
        return sleeps, (user + system) / os.sysconf("SC_CLK_TCK")
