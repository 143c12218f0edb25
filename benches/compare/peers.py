"""Private instances of the other systems, each syncing before it acknowledges."""

import secrets
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

from report import KIB, MIB
from sample import Sample
from system import System

LOOPBACK = "127.0.0.1"


def options(settings: dict[str, str | Path]) -> list[str | Path]:
    return [word for name, value in settings.items() for word in (f"--{name}", value)]


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        servers = [socket.create_server((LOOPBACK, 0)) for _ in range(count)]
        return [held.enter_context(server).getsockname()[1] for server in servers]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


class Floors(System):
    name = "floor"
    driver = "floors"

    def start(self) -> None:
        self.environment["BENCH_ADDRESS"] = str(self.folder / "file")

    # These put nothing off, so half a turn is enough.
    def sync(self, seconds: float) -> Sample:
        return self.drive("overwrite", 4 * KIB, seconds / 2)

    def trip(self, seconds: float) -> Sample:
        return self.drive("round-trip", 8, seconds / 2)

    def plain_writes(self, seconds: float) -> Sample:
        return self.drive("grow", MIB, seconds / 2)


class Redis(System):
    name = "Redis"
    driver = "redis"
    packages = ("redis-server", "libhiredis-dev")

    def start(self) -> None:
        self.environment["BENCH_ADDRESS"] = str(self.socket)
        settings: dict[str, str | Path] = {
            "port": "0",
            "unixsocket": self.socket,
            "save": "",
            "appendonly": "yes",
            "appendfsync": "always",
            # A rewrite would slow Redis at random moments, and whoever is next.
            "auto-aof-rewrite-percentage": "0",
        }
        self.spawn("redis-server", *options(settings))
        self.wait_until(self.socket.exists)


class Beanstalkd(System):
    name = "beanstalkd"
    driver = "beanstalkd"
    packages = ("beanstalkd",)

    def start(self) -> None:
        self.environment["BENCH_ADDRESS"] = str(self.socket)
        self.spawn("beanstalkd", "-l", f"unix:{self.socket}", "-b", self.folder, "-f0")
        self.wait_until(self.socket.exists)


class Postgresql(System):
    name = "PostgreSQL"
    driver = "postgresql"
    packages = ("postgresql", "libpq-dev")
    drops_root = True
    has_clear = True
    stop_signal = signal.SIGQUIT

    def start(self) -> None:
        found = subprocess.check_output(["pg_config", "--bindir"], text=True)
        self.programs = programs = Path(found.strip())
        self.url = f"postgres:///postgres?host={self.sockets}&user=bench"
        self.address = f"host={self.sockets} user=bench dbname=postgres"
        self.environment["BENCH_ADDRESS"] = self.address
        cluster = [
            "-U",
            "bench",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
            "--no-locale",
        ]
        self.run(programs / "initdb", "-D", "primary", *cluster)
        self.settings = [
            "--listen_addresses=",
            f"--unix_socket_directories={self.sockets}",
            "--max_connections=300",
            "--max_prepared_transactions=100",
            "--shared_buffers=512MB",
            "--max_wal_size=4GB",
            # A plan that was made for an empty table would go on scanning all of it.
            "--enable_seqscan=off",
            "--jit=off",
            # `tidy` does this between turns, where it costs nobody's time.
            "--autovacuum=off",
        ]
        self.spawn(programs / "postgres", "-D", "primary", *self.settings)
        self.wait_for_log("ready to accept connections")
        table = "CREATE TABLE queue (id bigserial PRIMARY KEY, body bytea NOT NULL)"
        self.execute(table, "CHECKPOINT")

    def execute(self, *statements: str) -> None:
        commands = (f"--command={statement}" for statement in statements)
        self.run(self.programs / "psql", "-X", self.address, *commands)

    def add_standby(self) -> None:
        """Commits then wait for it."""
        copy = ["-D", "standby", "-R", "-c", "fast", "--no-sync", "-d", self.address]
        self.run(self.programs / "pg_basebackup", *copy)
        self.spawn(
            self.programs / "postgres", "-D", "standby", *self.settings, "--port=1"
        )
        wait_for_it = "ALTER SYSTEM SET synchronous_standby_names = '*'"
        self.execute(wait_for_it, "SELECT pg_reload_conf()")
        self.wait_for_log("started streaming WAL")

    def suspend(self) -> None:
        """Its workers are not in its process group, and atmiq's servers may need it."""

    def tidy(self) -> None:
        self.drive("vacuum", 1, calls=1)


class Rabbitmq(System):
    name = "RabbitMQ"
    driver = "rabbitmq"
    packages = ("rabbitmq-server", "librabbitmq-dev")
    drops_root = True
    has_clear = True

    def start(self) -> None:
        amqp, distribution, epmd = free_ports(3)
        password = secrets.token_hex(16)
        (self.folder / "plugins").write_text("[].\n")
        (self.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {LOOPBACK}:{amqp}\n"
            f"default_user = bench\ndefault_pass = {password}\n"
        )
        for file in self.folder.iterdir():
            file.chmod(0o644)
        self.environment |= {
            "BENCH_ADDRESS": str(amqp),
            "BENCH_PASSWORD": password,
            "HOME": str(self.folder),
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": str(epmd),
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface "
            "{127,0,0,1}",
            "RABBITMQ_NODENAME": "bench@localhost",
            "RABBITMQ_DIST_PORT": str(distribution),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "none"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.folder / "none.config"),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder / "logs"),
            "RABBITMQ_LOGS": "-",
            # This makes the start script become the server, rather than its parent.
            "RUNNING_UNDER_SYSTEMD": "true",
        }
        self.spawn("epmd")
        self.wait_until(lambda: is_listening(epmd))
        self.spawn("/usr/lib/rabbitmq/bin/rabbitmq-server")
        self.wait_for_log("Server startup complete")


PEERS: dict[str, type[System]] = {
    peer.driver: peer for peer in (Redis, Beanstalkd, Postgresql, Rabbitmq)
}
