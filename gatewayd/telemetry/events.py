"""The event schema, shared by `--events`, MQTT and the console.

Events are cumulative: the one with the highest `sequence` supersedes the others of its incident, so
a lost update loses no information. Decoding enforces the limits.
"""

import os
from typing import Annotated, Final, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

SCHEMA_VERSION: Final = 1
MAX_EVENT_BYTES: Final = 64 * 1024
MAX_NAME_LENGTH: Final = 128
MAX_TEXT_LENGTH: Final = 512

# Findings that are not the name of a verdict's reason.
SUSPENSION_FINDING: Final = "suspension"
MODEL_MISMATCH_FINDING: Final = "model-mismatch"

Phase = Literal["start", "update", "end"]
Severity = Literal["suspect", "attack"]
Action = Literal["pass", "drop", "repair"]
Mode = Literal["shadow", "protect"]
Source = Literal["can", "flow"]
# The origin of a signal's true value: a frame judged genuine, the repair, or a prediction.
Baseline = Literal["genuine", "repaired", "predicted"]

Name = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]
Text = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
Identifier = Annotated[str, Meta(pattern=r"^[0-9A-Za-z_-]{1,64}\Z")]
Payload = Annotated[str, Meta(max_length=128, pattern=r"^[0-9A-F]*\Z")]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Seconds = Annotated[float, Meta(ge=-1e10, le=1e11)]  # within the range of `datetime`
Number = Annotated[float, Meta(ge=-1e30, le=1e30)]  # within a 32-bit float


class Target(Struct, omit_defaults=True, gc=False):
    id: Name  # a CAN ID as candump prints it, or the destination of a flow
    count: Count
    name: Name = ""


class Evidence(Struct, omit_defaults=True, gc=False):
    reason: Name
    count: Count
    text: Text  # explanation of the first verdict with this reason
    id: Name = ""
    expected: Number | None = None
    observed: Number | None = None
    subject: Name = ""  # the signal (with its unit), feature, rule or request that `text` names


class Sample(Struct, omit_defaults=True, gc=False):
    """The forged bytes are those where `data` differs from `repaired`, or else from `genuine`."""

    time: Seconds
    id: Name
    action: Action
    data: Payload | None = None  # absent if redacted
    repaired: Payload | None = None
    genuine: Payload | None = None  # the nearest frame of the ID that had the verdict `ok`


class ForgedSignal(Struct, kw_only=True, omit_defaults=True, gc=False):
    """The falsified signal at its largest deviation, in physical units."""

    id: Name
    name: Name
    unit: Name = ""
    observed: Number  # the false value
    expected: Number  # the true value
    baseline: Baseline  # the origin of `expected`, and of `Series.repaired`


class Series(Struct):
    id: Name
    signal: Name
    offsets: Annotated[list[Number], Meta(max_length=256)]  # seconds after `began`
    forged: Annotated[list[Number], Meta(max_length=256)]
    repaired: Annotated[list[Number], Meta(max_length=256)]

    def __post_init__(self) -> None:
        if not len(self.offsets) == len(self.forged) == len(self.repaired):
            raise ValueError("offsets, forged and repaired differ in length")


class Event(Struct, kw_only=True, omit_defaults=True, gc=False):
    version: Literal[1]
    id: Identifier
    incident: Identifier
    sequence: Annotated[int, Meta(ge=0, lt=2**31)]  # from 0 within the incident
    phase: Phase
    source: Source
    vehicle: Name = ""  # for files only: the cloud uses the topic
    time: Seconds  # Unix time at which the event was built
    began: Seconds  # Unix time; in a replay, the log's timestamp
    duration: Annotated[float, Meta(ge=0, le=1e11)]
    severity: Severity
    finding: Name  # the main reason, `suspension` or `model-mismatch`
    summary: Text
    mode: Mode  # in `shadow`, actions are what `protect` would have done
    action: Action
    count: Count  # flagged frames or anomalous flows
    actions: dict[Action, Count] = {}
    side: Name = ""
    target_count: Count = 0  # `targets` lists only the most frequent
    targets: Annotated[list[Target], Meta(max_length=32)] = []
    evidence: Annotated[list[Evidence], Meta(max_length=32)] = []
    samples: Annotated[list[Sample], Meta(max_length=16)] = []
    signal: ForgedSignal | None = None
    series: Series | None = None
    model: Name = ""  # the digest of the vehicle's model
    features: Annotated[dict[Name, Number], Meta(max_length=128)] = {}
    encoder: Name = ""  # the digest of the autoencoder that computed `latent` and `loss`
    latent: Annotated[list[Number], Meta(max_length=512)] = []
    loss: Number | None = None


encode_event: Final = msgspec.json.Encoder().encode
decode_event: Final = msgspec.json.Decoder(Event).decode  # raises msgspec.DecodeError


def generate_incident_id() -> str:
    return os.urandom(10).hex()


def format_event_id(incident_id: str, sequence: int) -> str:
    return f"{incident_id}-{sequence}"


def abridge_event(event: Event) -> Event:
    """Drop the series and all but one sample. Classification uses neither."""
    return replace(event, samples=event.samples[:1], series=None)


def round_significant(value: float) -> float:
    """Round to five digits, which suffice for plots and classifiers and halve the JSON size."""
    return float(f"{max(-1e30, min(1e30, value)):.5g}")
