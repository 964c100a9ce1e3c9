"""The protocol between a vehicle and the cloud: JSON over MQTT, published at QoS 1.

    gatewayd/VEHICLE/events   from the vehicle   one Event per message
    gatewayd/VEHICLE/status   from the vehicle   a retained Status: heartbeat and last will
    gatewayd/VEHICLE/acks     from the cloud     an Ack, after the events are committed

A broker also sends PUBACK for a message that an ACL refused or a full queue dropped. A vehicle
therefore retransmits each event until an Ack lists it, and the cloud acknowledges duplicates too.
An Ack only deletes events from the spool, and a vehicle accepts no other message.
"""

import re
from typing import Annotated, Final, Literal

import msgspec
from msgspec import Meta, Struct

from gatewayd.telemetry.events import Count, Identifier, Mode, Name, Seconds

TopicKind = Literal["events", "status", "acks"]
GapKind = Literal["unknown-id", "unseen-value"]

TOPIC_ROOT: Final = "gatewayd"
# 64 characters is the limit of a certificate's common name.
VEHICLE_NAME_PATTERN: Final = re.compile(r"[0-9A-Za-z][0-9A-Za-z._-]{0,63}")
HEARTBEAT_INTERVAL_SECONDS: Final = 60
MAX_ACK_IDS: Final = 1000


class CoverageGap(Struct, gc=False):
    id: Name
    kind: GapKind
    count: Count  # frames


class Status(Struct, kw_only=True, omit_defaults=True):
    version: Literal[1]
    online: bool
    time: Seconds = 0.0  # absent in a last will
    release: Name = ""
    mode: Mode | None = None
    model: Name = ""  # digest
    config: Name = ""  # digest of the settings that affect traffic
    frames: Count = 0
    spooled: Count = 0
    shed: Count = 0
    withheld: Count = 0  # spooled suspect incidents that the bandwidth budget is delaying
    model_mismatch: bool = False  # a channel's traffic does not match the model
    # Since the model was loaded: the fraction of frames that it describes, and the largest gaps.
    coverage: Annotated[float, Meta(ge=0, le=1)] | None = None
    unknown_ids: Count = 0
    gaps: Annotated[list[CoverageGap], Meta(max_length=32)] = []


class Ack(Struct):
    ids: Annotated[list[Identifier], Meta(max_length=MAX_ACK_IDS)]


decode_status: Final = msgspec.json.Decoder(Status).decode
decode_ack: Final = msgspec.json.Decoder(Ack).decode


def format_topic(vehicle: str, kind: TopicKind) -> str:
    """`vehicle` may be the wildcard `+`, to subscribe to the whole fleet."""
    return f"{TOPIC_ROOT}/{vehicle}/{kind}"


def parse_topic(topic: str) -> tuple[str, str] | None:
    """Return the vehicle and the topic kind, or None if `topic` is not a gatewayd topic."""
    match topic.split("/"):
        case [root, vehicle, kind] if root == TOPIC_ROOT:
            return (vehicle, kind) if VEHICLE_NAME_PATTERN.fullmatch(vehicle) else None
    return None
