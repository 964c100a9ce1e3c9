"""Validates messages from the broker and groups them into events, statuses and rejections."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal

import msgspec

from gatewayd.cloud.store.batches import Batch, IncidentRow, RejectedMessage
from gatewayd.cloud.store.statuses import StatusUpdate
from gatewayd.telemetry.events import MAX_EVENT_BYTES, Event, Identifier, decode_event, encode_event
from gatewayd.telemetry.protocol import decode_status, parse_topic

MAX_BRACKET_COUNT = 500  # five times an event's, and half the nesting that overflows the stack
MAX_REJECTED_PAYLOAD_BYTES = 4096
MAX_REJECTED_TEXT_LENGTH = 200
CLASSIFY_BATCH_SIZE = 100  # amortises an inference call and still fits in the CPU cache

type Classify = Callable[[Sequence[Event]], list[tuple[str, float]]]


class Message(msgspec.Struct, gc=False):
    topic: str
    payload: bytes
    is_retained: bool
    received_time: float
    is_rate_limited: bool = False  # represents all messages shed from its topic in one interval


class RejectionError(Exception):
    """Its arguments are the reason, which labels a metric, and a detail text."""


class InvalidEventHeader(msgspec.Struct):
    """An invalid event of this schema version is acknowledged, or it would be resent for ever.

    An event of a later version is not: the vehicle keeps it until the cloud is upgraded.
    """

    version: Literal[1]
    id: Identifier


class ValidEvent(msgspec.Struct, gc=False):
    vehicle: str
    event: Event
    body: bytes


def build_batch(messages: Sequence[Message], classify: Classify) -> Batch:
    batch = Batch()
    for chunk in itertools.batched(messages, CLASSIFY_BATCH_SIZE, strict=False):
        valid_events = []
        for message in chunk:
            try:
                if valid_event := _parse_message(batch, message):
                    valid_events.append(valid_event)
            except RejectionError as error:
                _add_rejection(batch, message, *error.args)
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                _add_rejection(batch, message, "malformed", str(error))
        predictions = classify([valid_event.event for valid_event in valid_events])
        for valid_event, (label, probability) in zip(valid_events, predictions, strict=True):
            _add_event(batch, valid_event, label, probability)
    return batch


def _parse_message(batch: Batch, message: Message) -> ValidEvent | None:
    """Returns an event, which still needs its class. A status goes straight into `batch`."""
    if message.is_rate_limited:
        raise RejectionError("excessive", "the topic exceeds its rate limit; messages are shed")
    sender = parse_topic(message.topic)
    if sender is None:
        raise RejectionError("malformed", "the topic does not contain a valid vehicle name")
    if len(message.payload) > MAX_EVENT_BYTES:
        detail = f"the payload has {len(message.payload)} bytes; the limit is {MAX_EVENT_BYTES}"
        raise RejectionError("oversized", detail)
    vehicle, channel = sender
    if channel == "status":
        _add_status(batch, vehicle, message)
        return None
    try:
        event = decode_event(message.payload)
    except msgspec.ValidationError:
        with suppress(msgspec.DecodeError):
            header = msgspec.json.decode(message.payload, type=InvalidEventHeader)
            batch.ack_ids.setdefault(vehicle, []).append(header.id)
        raise
    if event.vehicle not in ("", vehicle):
        raise RejectionError("forged", f"the event names another vehicle: {event.vehicle}")
    body = message.payload
    if body.count(b"[") + body.count(b"{") > MAX_BRACKET_COUNT:
        body = encode_event(event)  # drops unknown fields, whose nesting could break a later decode
    return ValidEvent(vehicle, event, body)


def _add_event(batch: Batch, valid_event: ValidEvent, label: str, probability: float) -> None:
    event = valid_event.event
    key = valid_event.vehicle, event.incident, event.sequence
    row = IncidentRow(*key, event.source, event.severity, event.phase == "end", label, probability)
    batch.events.setdefault(key, (row, valid_event.body))
    batch.accepted_count += 1
    batch.ack_ids.setdefault(valid_event.vehicle, []).append(event.id)


def _add_status(batch: Batch, vehicle: str, message: Message) -> None:
    if not message.payload:  # an empty message clears the retained status
        return
    status = decode_status(message.payload)
    # A retained status may be months old, so its own timestamp bounds its freshness.
    seen = min(status.time, message.received_time) if message.is_retained else message.received_time
    batch.statuses.append(StatusUpdate(vehicle, seen, status))


def _add_rejection(batch: Batch, message: Message, reason: str, detail: str) -> None:
    payload = message.payload[:MAX_REJECTED_PAYLOAD_BYTES]
    topic = _escape_text(message.topic)
    batch.rejected.append(RejectedMessage(topic, reason, _escape_text(detail), payload))


def _escape_text(text: str) -> str:
    """Truncates `text` and escapes NUL characters, which PostgreSQL rejects."""
    return text[:MAX_REJECTED_TEXT_LENGTH].encode("unicode_escape").decode()
