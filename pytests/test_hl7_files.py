"""atmiq sequencer load."""

import pytest

from messages import adt, frame

OUT = "QSPACE/ADT"


@pytest.fixture
def load(daemon):
    daemon.start(f'[sequencer.adt]\nto = ["{OUT}"]')

    def load(*contents, options=()):
        paths = [daemon.folder / f"{index}.hl7" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        return daemon.run("sequencer", "load", "adt", *paths, *options)

    return load


def test_files_and_batches_are_loaded_as_they_are(daemon, load):
    batch = b"FHS|^~\\&\rBHS|^~\\&\r" + adt("C3", 3) + adt("C1", 1) + b"BTS|2\rFTS|1\r"
    windows = adt("C2", 2).replace(b"\r", b"\r\n")
    result = load(batch, b"\xef\xbb\xbf" + windows + b"\r\n" + windows)
    assert result.stdout == b"loaded 4 messages: 1 duplicate, 1 held, 2 released\n"
    assert daemon.drain(OUT) == [adt("C1", 1), windows, adt("C3", 3)]


def test_line_ends_are_changed_when_asked(daemon, load):
    assert load(adt("C1", 1).replace(b"\r", b"\n").rstrip(), options=["--cr"]).returncode == 0
    assert daemon.run("sequencer", "load", "adt", "-", stdin=adt("C2", 2)).returncode == 0
    assert daemon.drain(OUT) == [adt("C1", 1), adt("C2", 2)]


def test_a_mistake_in_any_file_loads_nothing(daemon, load):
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
