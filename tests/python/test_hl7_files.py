"""atmiq sequencer load."""

from collections.abc import Callable, Sequence
from subprocess import CompletedProcess

import pytest

from harness import Daemon
from messages import PATIENT, adt, frame

OUT = "QSPACE/ADT"

Load = Callable[..., CompletedProcess[bytes]]


@pytest.fixture
def load(daemon: Daemon) -> Load:
    daemon.start(f'[sequencer.adt]\nto = ["{OUT}"]')

    def load(*contents: bytes, options: Sequence[str] = ()) -> CompletedProcess[bytes]:
        paths = [daemon.folder / f"{index}.hl7" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        return daemon.run("sequencer", "load", "adt", *paths, *options)

    return load


def test_files_and_batches_are_loaded_as_they_are(daemon: Daemon, load: Load) -> None:
    batch = b"FHS|^~\\&\rBHS|^~\\&\r" + adt("C3", 3) + adt("C1", 1) + b"BTS|2\rFTS|1\r"
    windows = adt("C2", 2).replace(b"\r", b"\r\n")
    result = load(batch, b"\xef\xbb\xbf" + windows + b"\r\n" + windows)
    assert result.stdout == b"loaded 4 messages: 1 duplicate, 1 held, 2 released\n"
    assert daemon.drain(OUT) == [adt("C1", 1), windows, adt("C3", 3)]


def test_line_ends_are_changed_when_asked(daemon: Daemon, load: Load) -> None:
    assert load(adt("C1", 1).replace(b"\r", b"\n").rstrip(), options=["--cr"]).returncode == 0
    assert daemon.run("sequencer", "load", "adt", "-", stdin=adt("C2", 2)).returncode == 0
    assert daemon.drain(OUT) == [adt("C1", 1), adt("C2", 2)]


def test_a_mistake_in_any_file_loads_nothing(daemon: Daemon, load: Load) -> None:
    for content, problem in [
        (b"", b"1.hl7:1: it is empty"),
        (adt("C2", 2) + adt("C3", "three"), b"1.hl7:3: MSH-13"),
        (b"BHS|^~\\&\r" + adt("C2", 2) + b"BTS|2\r", b"1.hl7:4: BTS-1"),
        (frame(adt("C2", 2)) + frame(adt("C3", 3))[:-9], b"1.hl7:4: an MLLP frame is cut short"),
        (frame(adt("C2", 2))[:-9] + frame(adt("C3", 3)), b"1.hl7:1: an MLLP frame is cut short"),
        (adt("C2", 2).decode().encode("utf-16"), b"1.hl7:1: the encoding UNICODE UTF-16"),
    ]:
        result = load(adt("C1", 1), content)
        assert result.returncode == 1 and problem in result.stderr
    assert daemon.drain(OUT) == []


def test_joined_files_never_merge_two_messages(daemon: Daemon, load: Load) -> None:
    bodies = [adt(f"C{number}", number).rstrip() for number in range(1, 5)]
    joined = bodies[0] + bodies[1] + b"\0\0\xef\xbb\xbf" + bodies[2] + b"\x1c\r\x1a" + bodies[3]
    assert load(joined).stdout == b"loaded 4 messages: 4 released\n"
    assert daemon.drain(OUT) == bodies
    daemon.put("SEQUENCER/adt", joined)
    assert daemon.drain("SEQUENCER/adt.duplicates") == bodies


def test_a_different_message_under_a_used_id_is_delivered_with_a_warning(
    daemon: Daemon, load: Load
) -> None:
    first, other = adt("SITE7"), adt("SITE7").replace(b"Ann", b"Bob")
    result = load(first, other, first.replace(b"120000", b"120005"))
    summary = b"3 messages: 1 duplicate, 2 unnumbered; 1 reused another's control id or number"
    assert summary in result.stdout
    assert daemon.drain(OUT) == [first, other]
    [warning] = [line for line in daemon.log().splitlines() if "reuses" in line]
    assert "WARN" in warning and "SITE7" in warning and PATIENT not in warning
    assert daemon.report("sequencer", "list")[0]["reused"] == 1
    [recent] = daemon.report("sequencer", "recent", "adt", "--kind", "reused")
    assert (recent["control_id"], recent["queue"]) == ("SITE7", OUT)


def test_keep_going_reports_each_mistake_and_loads_the_rest(daemon: Daemon, load: Load) -> None:
    batch = b"BHS|^~\\&\r" + adt("C1", 1) + adt("X", "x") + adt("C2", 2) + b"BTS|9\r"
    late = adt("Y" * 600, 3) + adt("C3", 3)
    result = load(batch, b"notes\r\nmore\r\n" + late, b"", options=["--keep-going"])
    assert (result.returncode, result.stdout) == (1, b"loaded 3 messages: 3 released\n")
    expected = [
        b"0.hl7:4: MSH-13",
        b"0.hl7:8: BTS-1",
        b"1.hl7:1: not HL7",
        b"2.hl7:1: it is empty",
        b"1.hl7:3: the control id",
        b"5 mistakes",
    ]
    for line, words in zip(result.stderr.splitlines(), expected, strict=True):
        assert words in line
    assert daemon.drain(OUT) == [adt(f"C{number}", number) for number in (1, 2, 3)]
    assert load(adt("C4", 4), options=["--keep-going"]).returncode == 0


def test_fields_that_no_check_uses_may_hold_anything(daemon: Daemon) -> None:
    daemon.start(f'[sequencer.adt]\nto = "{OUT}"\nstream = "none"\ncheck_duplicates = false')
    daemon.report("sequencer", "load", "adt", "-", stdin=adt("", "AL") * 2)
    assert daemon.drain(OUT) == [adt("", "AL")] * 2
