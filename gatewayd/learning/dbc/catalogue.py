"""Finds the message that several databases define for an ID on a channel."""

from collections import defaultdict
from collections.abc import Sequence

from cantools.database.can import Message

from gatewayd.common.errors import UserError
from gatewayd.engine.transport.identifiers import get_pgn
from gatewayd.frames.frame import EXTENDED_FLAG, ID_MASK, REMOTE_FLAG
from gatewayd.learning.dbc.loader import Dbc

NULL_ADDRESS = 0xFE  # J1939 databases use it for "any source"
PROPRIETARY_FORMATS = (0xEF, 0xFF)  # each manufacturer defines these PGNs differently
PGN_PROTOCOLS = ("j1939", "nmea2000", "iso11783")


class MessageCatalogue:
    def __init__(self, dbcs: Sequence[Dbc], channels: list[str]) -> None:
        for dbc in dbcs:
            if dbc.channel not in (None, *channels):
                raise UserError(
                    f"--dbc names the channel {dbc.channel!r}, but the logs have "
                    f"{', '.join(channels)}"
                )
        self._channels = channels
        self._by_id: dict[int, list[tuple[str | None, Message]]] = defaultdict(list)
        self._by_pgn: dict[int, list[tuple[str | None, Message]]] = defaultdict(list)
        for dbc in dbcs:
            declares_pgns = _declares_pgns(dbc)
            for message in dbc.database.messages:
                can_id = message.frame_id | EXTENDED_FLAG * message.is_extended_frame
                self._by_id[can_id].append((dbc.channel, message))
                if message.is_extended_frame and (
                    declares_pgns
                    or message.protocol == "j1939"
                    or _get_source(can_id) == NULL_ADDRESS
                ):
                    self._by_pgn[get_pgn(can_id)].append((dbc.channel, message))

    def find_message(self, can_id: int, channel_index: int, length: int) -> Message | None:
        """Prefer the channel's own database, then the closest ID, then a matching length."""
        candidates = list(self._by_id.get(can_id, ()))
        if can_id & (EXTENDED_FLAG | REMOTE_FLAG) == EXTENDED_FLAG:
            is_proprietary = can_id >> 16 & 0xFF in PROPRIETARY_FORMATS
            candidates += [
                (channel, message)
                for channel, message in self._by_pgn.get(get_pgn(can_id), ())
                if not is_proprietary
                or _get_source(message.frame_id) in (_get_source(can_id), NULL_ADDRESS)
            ]

        def rank_candidate(candidate: tuple[str | None, Message]) -> tuple[bool, ...]:
            channel, message = candidate
            source = _get_source(message.frame_id)
            return (
                channel is None,
                message.frame_id != can_id & ID_MASK,
                source != _get_source(can_id),
                source != NULL_ADDRESS,
                message.length != length,
            )

        applicable = [
            item for item in candidates if item[0] in (None, self._channels[channel_index])
        ]
        return min(applicable, key=rank_candidate)[1] if applicable else None


def _declares_pgns(dbc: Dbc) -> bool:
    specifics = dbc.database.dbc
    protocol = specifics.attributes.get("ProtocolType") if specifics else None
    return protocol is not None and str(protocol.value).lower() in PGN_PROTOCOLS


def _get_source(can_id: int) -> int:
    return can_id & 0xFF
