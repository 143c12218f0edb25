"""Runs the daemon and the command that ATMIQ_BIN names."""

import json
import os
import re
import subprocess
import time

PATIENCE = 20
NO_MESSAGE = 3


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


class Daemon:
    def __init__(self, folder):
        self.folder = folder
        self.program = os.environ["ATMIQ_BIN"]
        self.environment = {**os.environ, "ATMIQ_ADDR": str(folder / "socket")}
        self.process = None
        self.log_path = folder / "log"
        self.log_path.touch()

    def configure(self, settings):
        """Writes the configuration file, and gives the arguments that serve it."""
        path = self.folder / "atmiq.toml"
        path.write_text(f'data = "data"\n{settings}\n')
        return ["serve", "--config", str(path)]

    def start(self, settings=""):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [self.program, *self.configure(settings)],
                env=self.environment,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        with self.process.stdout as output:
            assert output.readline() == b"atmiq ready\n", self.log()

    def stop(self):
        if self.process:
            self.process.terminate()
            try:
                assert self.process.wait(PATIENCE) == 0
            finally:
                self.kill()
        assert "panicked" not in self.log()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process = None

    def log(self):
        return self.log_path.read_text(errors="replace")

    def port(self, announcement):
        """The port in the latest line of the log that has these words."""
        return int(re.findall(rf"{announcement}.* address=\S+:(\d+)", self.log())[-1])

    def run(self, *arguments, stdin=b""):
        return subprocess.run(
            [self.program, *map(str, arguments)],
            env=self.environment,
            input=stdin,
            capture_output=True,
            timeout=PATIENCE,
        )

    def report(self, *arguments, stdin=b""):
        """What a verb that must succeed prints with --json."""
        result = self.run(*arguments, "--json", stdin=stdin)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def load(self, queue, *records):
        """Imports messages, which can so have any field."""
        lines = "".join(json.dumps(record) + "\n" for record in records)
        assert self.report("import", queue, stdin=lines.encode())["imported"] == len(records)

    def put(self, queue, *bodies):
        for body in bodies:
            result = self.run("put", queue, stdin=body)
            assert result.returncode == 0, result.stderr

    def get(self, queue, *options):
        """The next body, or None."""
        result = self.run("get", queue, *options)
        assert result.returncode in (0, NO_MESSAGE), result.stderr
        return result.stdout if result.returncode == 0 else None

    def drain(self, queue):
        return list(iter(lambda: self.get(queue), None))
