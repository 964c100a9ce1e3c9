"""The modifying commands of XCP and CCP. Uploads and measurements are not among them."""

from typing import Final

from mypy_extensions import i64

from gatewayd.engine.diagnostic_request import NO_ADDRESS, DiagnosticRequest
from gatewayd.engine.transport.calibration import XCP
from gatewayd.frames.frame import Frame

XCP_COMMANDS: Final = {
    0xF9: "SET_REQUEST",
    0xF0: "DOWNLOAD",
    0xEF: "DOWNLOAD_NEXT",
    0xEE: "DOWNLOAD_MAX",
    0xED: "SHORT_DOWNLOAD",
    0xEC: "MODIFY_BITS",
    0xEB: "SET_CAL_PAGE",
    0xE4: "COPY_CAL_PAGE",
    0xD2: "PROGRAM_START",
    0xD1: "PROGRAM_CLEAR",
    0xD0: "PROGRAM",
    0xCF: "PROGRAM_RESET",
    0xCC: "PROGRAM_PREPARE",
    0xCA: "PROGRAM_NEXT",
    0xC9: "PROGRAM_MAX",
}
CCP_COMMANDS: Final = {
    0x03: "DNLOAD",
    0x10: "CLEAR_MEMORY",
    0x11: "SELECT_CAL_PAGE",
    0x18: "PROGRAM",
    0x19: "MOVE",
    0x20: "DIAG_SERVICE",
    0x21: "ACTION_SERVICE",
    0x22: "PROGRAM_6",
    0x23: "DNLOAD_6",
}


def parse_calibration_request(frame: Frame, protocol: i64) -> DiagnosticRequest | None:
    """`frame` is a command in a session of `protocol`, which is XCP or CCP."""
    service, commands = ("XCP", XCP_COMMANDS) if protocol == XCP else ("CCP", CCP_COMMANDS)
    name = commands.get(frame.get_byte(0))
    return DiagnosticRequest(service, name, NO_ADDRESS, True) if name else None
