"""What every measured system has: a private folder, its processes and a driver."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from sample import Sample

ROOT = Path(__file__).resolve().parents[2]
NO_LIMIT = 10**12
PATIENCE = 120
# Variables that could point a server or its client at another instance.
FOREIGN_PREFIXES = ("PG", "RABBITMQ_", "ERL_", "ATMIQ_", "NDRX_", "NOTIFY_SOCKET")
# The kernel ends such a process even if the suite is killed.
TETHERED = ["setpriv", "--pdeathsig", "KILL"]

Word = str | int | float | Path


class BenchError(Exception):
    """A failure that needs no traceback."""


@dataclass(frozen=True)
class Site:
    """An installation of atmiq, and the folders to measure it in."""

    name: str
    stage: Path
    daemon: Path
    data: Path
    drivers: Path


@cache
def build(site: Site, driver: str) -> Path:
    site.drivers.mkdir(exist_ok=True)
    places = [f"STAGE={site.stage}", f"BUILD={site.drivers}"]
    make = ["make", "-s", "-C", f"{ROOT}/benches/drivers", *places]
    subprocess.run([*make, site.drivers / driver], check=True, stdout=2)
    return site.drivers / driver


@cache
def need(*packages: str) -> None:
    subprocess.run([ROOT / "packaging/scripts/need", *packages], check=True, stdout=2)


class System:
    """Leaving the `with` block stops its processes and deletes its files.

    They are suspended while nothing uses them. So the work that a system puts off is
    done in its own turns, and neither slows another system nor goes untimed.
    """

    name: str
    driver: str
    packages: tuple[str, ...] = ()
    drops_root = False
    has_clear = False
    stop_signal = signal.SIGKILL

    def __init__(self, site: Site) -> None:
        self.site = site
        self.processes: list[subprocess.Popen[bytes]] = []
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(FOREIGN_PREFIXES)
        }
        self.users = 0
        self.user: dict[str, Any] = {}
        if self.drops_root and os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self.user = {
                "user": nobody.pw_uid,
                "group": nobody.pw_gid,
                "extra_groups": [],
            }

    def start(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        need("pkg-config", *self.packages)
        with ExitStack() as cleanup:
            self.folder = self.new_folder(self.site.data, cleanup)
            # Apart from the data, since a socket's path must be short.
            self.sockets = self.new_folder(Path("/tmp"), cleanup)
            self.socket = self.sockets / "socket"
            self.log = self.sockets / "log"
            cleanup.callback(self.stop)
            with self.awake():
                self.start()
            self.cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    def send(self, what: signal.Signals) -> None:
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, what)

    def suspend(self) -> None:
        self.send(signal.SIGSTOP)

    @contextmanager
    def awake(self) -> Iterator[None]:
        self.users += 1
        self.send(signal.SIGCONT)
        try:
            yield
        finally:
            self.users -= 1
            if not self.users:
                self.suspend()

    def new_folder(self, parent: Path, cleanup: ExitStack) -> Path:
        folder = tempfile.mkdtemp(prefix="atmiq-bench-", dir=parent)
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        if self.user:
            os.chown(folder, self.user["user"], self.user["group"])
        return Path(folder)

    def spawn(self, *command: Word) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                [*TETHERED, *map(str, command)],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self.user,
            )
        self.processes.append(process)
        return process

    def run(self, *command: Word) -> None:
        process = self.spawn(*command)
        if process.wait() != 0:
            raise self.failure(f"{command[0]} failed")
        self.processes.remove(process)

    def wait_until(self, is_ready: Callable[[], bool], pause: float = 0.02) -> None:
        deadline = time.monotonic() + PATIENCE
        while not is_ready():
            has_died = any(process.poll() is not None for process in self.processes)
            if has_died or time.monotonic() > deadline:
                raise self.failure("it did not start")
            time.sleep(pause)

    def wait_for_log(self, text: str, pause: float = 0.02) -> None:
        self.wait_until(lambda: text.encode() in self.log.read_bytes(), pause)

    def stop(self) -> None:
        self.send(signal.SIGCONT)
        while self.processes:
            process = self.processes.pop()
            if process.poll() is None:
                os.killpg(process.pid, self.stop_signal)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(PATIENCE)
                process.kill()
                process.wait()

    def failure(self, problem: str) -> BenchError:
        log = self.log.read_text(errors="replace") if self.log.exists() else ""
        return BenchError(f"{self.name}: {problem}\n{log[-2000:]}".strip())

    def output_of(self, *command: Word, stdin: bytes = b"", **settings: str) -> bytes:
        with self.awake():
            result = subprocess.run(
                [*TETHERED, *map(str, command)],
                cwd=self.sockets,
                env=self.environment | settings,
                input=stdin,
                capture_output=True,
                timeout=PATIENCE,
                check=False,
            )
        if result.returncode != 0:
            cause = result.stderr[:500].decode(errors="replace")
            raise self.failure(f"{command[1]} failed: {cause}")
        return result.stdout

    def driver_command(self, operation: str) -> list[Word]:
        """An operation of another driver than the system's own is `DRIVER:NAME`."""
        driver, _, name = operation.rpartition(":")
        return [build(self.site, driver or self.driver), name]

    def drive(
        self,
        operation: str,
        size: int,
        seconds: float = NO_LIMIT,
        *,
        processes: int = 1,
        calls: int = NO_LIMIT,
        depth: int = 1,
    ) -> Sample:
        """Runs a driver until `seconds` have passed or `calls` have been made."""
        command = [*self.driver_command(operation), processes, size, seconds, calls]
        return Sample.parse(self.output_of(*command, BENCH_DEPTH=str(depth)).decode())

    def tidy(self) -> None:
        """Does untimed upkeep after a turn that removed messages."""

    def expect_length(self, messages: int) -> None:
        self.drive("length", 1, calls=1, depth=messages)

    def clear(self, messages: int, size: int) -> None:
        """Checks how many messages are left in the queue, and takes them out."""
        self.expect_length(messages)
        if self.has_clear:
            self.drive("clear", size, calls=1)
        elif messages:
            self.drive("dequeue", size, processes=min(messages, 32), calls=messages)
