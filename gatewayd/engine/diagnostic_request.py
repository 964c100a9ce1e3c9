"""A request that would modify an ECU, in any diagnostic protocol."""

from typing import Final, final

from mypy_extensions import i64

NO_ADDRESS: Final = -1


@final
class DiagnosticRequest:
    """`service` is its name in the configuration, such as "2E", "DM11" or "XCP".

    `ecu_address` is NO_ADDRESS if the CAN ID alone identifies the ECU. `is_distinctive` is false
    if ordinary payloads often have the same form.
    """

    def __init__(self, service: str, purpose: str, ecu_address: i64, is_distinctive: bool) -> None:
        self.service: Final = service
        self.purpose: Final = purpose
        self.ecu_address: Final = ecu_address
        self.is_distinctive: Final = is_distinctive

    def describe(self, id_text: str) -> str:
        address = "" if self.ecu_address == NO_ADDRESS else f"{self.ecu_address:02X} on "
        return f"{self.service} ({self.purpose}) to ECU {address}{id_text}"
