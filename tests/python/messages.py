"""HL7 messages for the tests, and a strict reading of acks."""

from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message

PATIENT = "Quillfeather"


def adt(control_id, number="", accept="", application="", charset="", version="2.5"):
    header = f"MSH|^~\\&|LAB|NORTH|EHR|MAIN|20260101120000||ADT^A01|{control_id}|P|{version}"
    header += f"|{number}||{accept}|{application}||{charset}"
    return f"{header.rstrip('|')}\rPID|1||77^^^NORTH||{PATIENT}^Ann\r".encode()


def frame(content):
    return b"\x0b" + content + b"\x1c\r"


def msa(reply):
    """MSA-1 to MSA-4 of a framed ack, which must be valid for its version."""
    assert reply.startswith(b"\x0b") and reply.endswith(b"\r\x1c\r"), reply
    ack = parse_message(reply[1:-2].decode(), validation_level=VALIDATION_LEVEL.STRICT)
    fields = ack.msa.to_er7().split(ack.encoding_chars["FIELD"])
    if len(fields) > 2 and fields[2]:
        ack.validate()
    return tuple((fields + [""] * 3)[1:5])
