"""A real daemon for each test."""

import pytest

from harness import Daemon


@pytest.fixture
def daemon(tmp_path_factory):
    """Not yet started. It must stop cleanly when the test ends."""
    # A socket's path is short, so the folder is not named after the test.
    daemon = Daemon(tmp_path_factory.mktemp("d"))
    yield daemon
    try:
        daemon.stop()
    finally:
        print(daemon.log())
