"""Decides which payloads and decoded values may identify or locate a vehicle."""

import re
from collections.abc import Collection, Iterator
from typing import Final

from gatewayd.engine.incidents.incident import Incident
from gatewayd.engine.transport.identifiers import MIN_TRANSFER_ID, get_pgn, is_transport_id
from gatewayd.frames.frame import ID_MASK, Frame
from gatewayd.model.schema import Model

MANUFACTURER_DIAGNOSTIC_IDS: Final = range(0x600, 0x800)
ISO_TP_HEADER_LIMIT: Final = 0x40  # the frame type, in the high nibble, is 0 to 3

SENSITIVE_PGNS: Final = frozenset({
    # J1939: address claim and commanded address (serial numbers); ECU, driver, software,
    # component and vehicle identification; vehicle position.
    60928, 65240, 64965, 65131, 65242, 65259, 65260, 65267,
    # NMEA 2000: group function, product and configuration information, man overboard, tracked
    # target, position and its deltas, AIS reports, datum, navigation data and route.
    126208, 126996, 126998, 127233, 128520, 129025, 129027, 129028, 129029,
    *range(129038, 129046), 129284, 129285,
    *range(129792, 129817),  # AIS and DSC
    *range(130064, 130075),  # route and waypoint service
    *range(130320, 130325),  # tide, current and weather stations
    126720, *range(130816, 131072),  # proprietary fast packets, which may wrap any of the above
})  # fmt: skip

# Matches one word of a message or signal name from a DBC file.
SENSITIVE_NAME_PATTERN: Final = re.compile(r"vin|gps|gnss|latitude|longitude|imei|iccid")
NAME_WORD_PATTERN: Final = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# Rare enough in binary signals (under 0.1 % of random 8-byte payloads) to redact the whole ID.
TEXT_PATTERN: Final = re.compile(rb"[0-9A-Za-z]{6}")
# Part of a text that spans frames: a short run, or the last characters before the padding.
TEXT_FRAGMENT_PATTERN: Final = re.compile(
    rb"[0-9A-Z]{3}|[ -~]{6}|\A.?[0-9A-Z]{1,2}([\x00\x20\xAA\xCC\xFF])\1*\Z|\A.?[0-9A-Z]{1,2}\Z",
    re.DOTALL,
)


class Redactor:
    def __init__(self, model: Model, diagnostic_ids: Collection[int]) -> None:
        self._model = model
        self._diagnostic_ids = diagnostic_ids
        self._messages = {message.can_id: message for message in model.messages}
        self._sensitive_by_model: dict[int, bool] = {}  # a cache, for the model's IDs only

    def is_sensitive_id(self, can_id: int, incident: Incident) -> bool:
        """Whether no payload or decoded value of `can_id` may appear in the incident's events."""
        return (
            can_id in self._diagnostic_ids
            or is_transport_id(can_id)
            or get_pgn(can_id) in SENSITIVE_PGNS
            or self._is_sensitive_message(can_id)
            or any(TEXT_PATTERN.search(frame.data) for frame in _get_frames(incident, can_id))
        )

    def is_sensitive_payload(self, frame: Frame) -> bool:
        """Whether the payload may be text, or a diagnostic transfer of a VIN, key or firmware."""
        if TEXT_FRAGMENT_PATTERN.search(frame.data):
            return True
        message = self._messages.get(frame.can_id)
        if message and message.periodic and frame.can_id not in MANUFACTURER_DIAGNOSTIC_IDS:
            return False
        # The ISO-TP header is the first byte, or the second with extended addressing.
        has_header = min(frame.get_byte(0), frame.get_byte(1)) < ISO_TP_HEADER_LIMIT
        return has_header and frame.can_id & ID_MASK >= MIN_TRANSFER_ID

    def _is_sensitive_message(self, can_id: int) -> bool:
        if (message := self._messages.get(can_id)) is None:
            return False
        if can_id not in self._sensitive_by_model:
            names = [message.name] + [
                signal.name
                for signal in self._model.signals
                if self._model.messages[signal.message_index].can_id == can_id
            ]
            words = NAME_WORD_PATTERN.findall(" ".join(names))
            self._sensitive_by_model[can_id] = any(
                SENSITIVE_NAME_PATTERN.fullmatch(word.lower()) for word in words
            ) or any(TEXT_PATTERN.search(page.typical_payload) for page in message.pages)
        return self._sensitive_by_model[can_id]


def _get_frames(incident: Incident, can_id: int) -> Iterator[Frame]:
    """Yield the incident's sampled and most recent frames of `can_id`."""
    for sample in incident.samples:
        if sample.frame.can_id == can_id:
            yield from filter(None, (sample.frame, sample.repaired, sample.genuine))
    if target := incident.targets.get(can_id):
        yield from filter(None, (target.flagged.last_frame, target.last_genuine_frame))
