"""CAN IDs as users write them."""

from gatewayd.frames.frame import EXTENDED_FLAG, ID_MASK

STANDARD_ID_MASK = 0x7FF


def parse_can_id(value: int | str) -> int:
    """A string is hex, as candump prints it: eight digits denote an extended ID of any value."""
    digits = f"{value:X}" if isinstance(value, int) else value.upper().removeprefix("0X")
    if not digits or digits.strip("0123456789ABCDEF") or int(digits, 16) > ID_MASK:
        raise ValueError(f"{value!r} is not a CAN ID; write one like 0x1A0 or 0x18FEF100")
    can_id = int(digits, 16)
    return can_id | EXTENDED_FLAG if can_id > STANDARD_ID_MASK or len(digits) == 8 else can_id
