"""One ID, with and without a counter and a checksum, and a genuine and a forged payload."""

from support import builders
from support.builders import COUNTER, SUM_CHECKSUM, build_message

from gatewayd.frames.frame import SECOND

CAN_ID, END = 0x100, 2 * SECOND
GENUINE_PAYLOAD, FORGED_PAYLOAD = bytes(8), b"\x70\x70" + bytes(6)
UNPROTECTED_MODEL = builders.build_model(build_message(CAN_ID))
PROTECTED_MODEL = builders.build_model(
    build_message(CAN_ID, counters=[COUNTER], checksum=SUM_CHECKSUM)
)
