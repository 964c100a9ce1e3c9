"""The CAN IDs that diagnostic and transport protocols use."""

from typing import Final

from mypy_extensions import i64

from gatewayd.frames.frame import EXTENDED_FLAG, REMOTE_FLAG

# ISO 15765-4: the functional request ID, then eight request and eight response IDs.
FIRST_OBD_ID: Final = 0x7DF
LAST_OBD_ID: Final = 0x7EF

# Where manufacturers put diagnostics, and sometimes ordinary messages.
MIN_MANUFACTURER_ID: Final = 0x600
MAX_STANDARD_ID: Final = 0x7FF
GM_FUNCTIONAL_ID: Final = 0x101
FIRST_GM_REQUEST_ID: Final = 0x240
LAST_GM_REQUEST_ID: Final = 0x25F
VW_REQUEST_PREFIX: Final = 0x17FC  # the top 13 bits of an extended ID
BMW_TESTER_PREFIX: Final = 0x6F  # 0x6F0 to 0x6FF
TOYOTA_GATEWAY_ID: Final = 0x750

# J1939 parameter groups, by their PDU format (PF) byte.
ISO_TP_PDU_FORMATS: Final = (0xDA, 0xDB)
MIXED_ADDRESSING_PDU_FORMATS: Final = (0xCD, 0xCE)
TP_CONTROL_PDU_FORMAT: Final = 0xEC
TP_DATA_PDU_FORMAT: Final = 0xEB
ETP_CONTROL_PDU_FORMAT: Final = 0xC8
ETP_DATA_PDU_FORMAT: Final = 0xC7
MIN_BROADCAST_PDU_FORMAT: Final = 0xF0  # below it, the PS byte is a destination address
DEFAULT_PRIORITY: Final = 6
STANDARD_PDU_FORMATS: Final = (0xF0, 0xFD, 0xFE)  # most broadcasts of J1939-71
MIN_J1939_IDS: Final = 2  # of those formats; one may be a coincidence

MIN_TRANSFER_ID: Final = 0x200  # a burst on a lower ID starves control traffic


def get_pdu_format(can_id: i64) -> i64:
    """Returns the PF byte with both data page bits, or -1 for a standard ID."""
    return can_id >> 16 & 0x3FF if can_id & EXTENDED_FLAG else i64(-1)


def get_pgn(can_id: i64) -> i64:
    """Returns the J1939 parameter group number, or -1 for a standard ID."""
    if not can_id & EXTENDED_FLAG:
        return -1
    pgn = can_id >> 8 & 0x3FFFF
    return pgn if pgn >> 8 & 0xFF >= MIN_BROADCAST_PDU_FORMAT else pgn & 0x3FF00


def get_source_address(can_id: i64) -> i64:
    return can_id & 0xFF


def get_destination_address(can_id: i64) -> i64:
    return can_id >> 8 & 0xFF


def is_diagnostic_id(can_id: i64) -> bool:
    """Whether ISO 15765 reserves `can_id` for normal addressing."""
    if can_id & EXTENDED_FLAG:
        return get_pdu_format(can_id) in ISO_TP_PDU_FORMATS and not can_id & REMOTE_FLAG
    return FIRST_OBD_ID <= can_id <= LAST_OBD_ID


def is_mixed_addressing_id(can_id: i64) -> bool:
    """Whether ISO 15765 reserves `can_id` for mixed addressing, at the default priority."""
    is_default_priority = can_id >> 26 & 7 == DEFAULT_PRIORITY
    return is_default_priority and get_pdu_format(can_id) in MIXED_ADDRESSING_PDU_FORMATS


def is_iso_tp_pdu_format(pdu_format: i64) -> bool:
    return pdu_format in ISO_TP_PDU_FORMATS or pdu_format in MIXED_ADDRESSING_PDU_FORMATS


def is_manufacturer_id(can_id: i64) -> bool:
    """Whether `can_id` is in a range where some manufacturer puts diagnostics."""
    if can_id & EXTENDED_FLAG:
        is_mixed = get_pdu_format(can_id) in MIXED_ADDRESSING_PDU_FORMATS
        return is_mixed or can_id >> 16 & 0x1FFF == VW_REQUEST_PREFIX
    return (
        MIN_MANUFACTURER_ID <= can_id <= MAX_STANDARD_ID
        or FIRST_GM_REQUEST_ID <= can_id <= LAST_GM_REQUEST_ID
        or can_id == GM_FUNCTIONAL_ID
    )


def has_address_byte(can_id: i64) -> bool:
    """Whether `can_id` is known to be used with extended or mixed addressing."""
    return (
        can_id >> 4 == BMW_TESTER_PREFIX
        or can_id in (TOYOTA_GATEWAY_ID, GM_FUNCTIONAL_ID)
        or get_pdu_format(can_id) in MIXED_ADDRESSING_PDU_FORMATS
    )


def is_transport_id(can_id: i64) -> bool:
    """Whether `can_id` carries only transfers. Such an ID is never learned."""
    return is_diagnostic_id(can_id) or get_pdu_format(can_id) in (
        TP_CONTROL_PDU_FORMAT,
        TP_DATA_PDU_FORMAT,
        ETP_CONTROL_PDU_FORMAT,
        ETP_DATA_PDU_FORMAT,
    )


def is_j1939_network(can_ids: list[int]) -> bool:
    """Many buses use extended IDs with a layout of their own, where a PGN means nothing."""
    pdu_formats = [get_pdu_format(can_id) for can_id in can_ids]
    return sum([value in STANDARD_PDU_FORMATS for value in pdu_formats]) >= MIN_J1939_IDS
