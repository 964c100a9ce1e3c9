"""The schema of a vehicle model: plain data that `learning` builds and the engine reads.

Stored keys and their order are part of the model format; `field(name=...)` pins the renamed ones.
"""

from collections.abc import Sequence
from typing import Protocol

import msgspec
from msgspec import Struct

from gatewayd.model.enforcement import Check, Enforcement, Level, Support, assess_support

# The surprisal table of a payload byte has one row per context and one column per byte delta.
CONTEXT_COUNT = 8
TABLE_BYTES = CONTEXT_COUNT * 256
STEPS_PER_BIT = 8  # table entries are in units of 1/8 bit

FEATURES = ("earliness", "surplus", "payload", "structure", "step")


class Field(Struct, frozen=True):
    """`width` bits at offset `shift` in the 64-bit word that starts at byte `start`."""

    start: int
    shift: int
    width: int
    big_endian: bool = False


class Counter(Struct, frozen=True):
    """An alive counter: advances by `step` per frame, over `modulus` values starting at `low`."""

    field: Field
    step: int
    low: int
    modulus: int
    # Fraction of steps that differed from `step`.
    error_rate: float = msgspec.field(default=0.001, name="wrong")


class Checksum(Struct, frozen=True):
    """`field` holds the scheme's value over the rest of the payload, combined with a constant."""

    scheme: str
    field: Field
    constants: tuple[int, ...]  # a single constant, or one per value of `key`
    key: Field | None = None
    # A payload mask of the bits whose effect on the checksum the training data did not show.
    unidentified_bits: bytes = b""
    # Format 1 has only the indices of bytes that never changed.
    constant_bytes: tuple[int, ...] = msgspec.field(default=(), name="idle")
    weights: tuple[int, ...] = ()  # of each payload bit, in a linear scheme


class ReferenceSignal(Struct, frozen=True):
    """Another signal that predicts this one: a linear fit with a residual band.

    `edges` divide the reference's values into bins. In each bin the band spans `below` to `above`,
    relative to the fitted line.
    """

    signal_index: int = msgspec.field(name="signal")
    slope: float
    intercept: float
    edges: list[float]
    below: list[float]
    above: list[float]
    margin: float = 0.0  # distance of validation data from the band
    # The margin is narrow enough to detect drift.
    detects_drift: bool = msgspec.field(default=False, name="close")
    # A larger distance from the band never persisted in validation. 0 if the relation is too weak.
    tolerance: float = 0.0
    # The same measurement on another ID, which a sensor fault or wheelspin would change too.
    is_copy: bool = False


class Signal(Struct, kw_only=True):
    """A smoothly varying field. Values are unwrapped: counted from `origin`, so they never wrap."""

    name: str
    message_index: int = msgspec.field(name="message")
    page_index: int = msgspec.field(name="page")
    field: Field
    # Low bits seen to change; higher bits may be flags.
    active_bits: int = msgspec.field(name="live")
    origin: int
    low: int
    high: int
    # Values of the active bits that mean "stopped" or "not available".
    rest_values: list[int] = msgspec.field(name="rests")
    max_step: float  # between consecutive frames
    max_change: float = 0.0  # within the ramp window; 0 if unknown
    hold_ns: int = msgspec.field(name="hold")  # median time between value changes
    # Standard deviation of the change over 1 s; the repair network's unit.
    typical_change: float = msgspec.field(name="movement")
    references: list[ReferenceSignal] = msgspec.field(default=[], name="witnesses")
    # Validated well enough for drift findings to be enforced.
    drift_enforced: bool = msgspec.field(default=False, name="proven")
    scale: float = 1.0  # unwrapped value to physical value
    offset: float = 0.0
    unit: str = ""
    limits: tuple[float | None, float | None] = (None, None)  # physical range, from a DBC


class ValidRange(Struct, frozen=True):
    """Inclusive limits of a signal's unwrapped value, and the ranges of codes that are exempt."""

    low: int
    high: int
    reserved: list[tuple[int, int]]


class SignalDefinition(Struct, kw_only=True, omit_defaults=True):
    """A signal as a DBC declares it, smooth or not. Values are unwrapped, as in `Signal`."""

    name: str
    field: Field
    min_length: int  # of a payload that contains the field
    origin: int = 0
    scale: float = 1.0
    offset: float = 0.0
    unit: str = ""
    selector: Field | None = None
    selector_values: list[int] = []  # under which the signal is present
    valid_range: ValidRange | None = None  # set only if the learning logs respected it


class Page(Struct, kw_only=True):
    """One layout of a message. Only multiplexed messages have more than one."""

    selector: int
    table_offset: int = msgspec.field(name="table")  # byte offset into `Model.surprisal_tables`
    typical_payload: bytes = msgspec.field(name="usual")  # the mode of each byte


class ScorerParameters(Struct, kw_only=True):
    """PD-ML over FEATURES: the score is the norm of `(features - centroid) / spread`."""

    centroid: list[float]
    spread: list[float]
    # A higher score runs the detailed checks.
    inspection_threshold: float = msgspec.field(name="doubt")
    threshold: float  # a higher score makes the frame suspect


class RepairSpec(Struct, kw_only=True):
    """The inputs and outputs of an AM-DDAE, as indices into `Model.signals`."""

    inputs: list[int]
    outputs: list[int]
    error_vs_hold: float  # validation error relative to holding the last value


class Message(Struct, kw_only=True):
    can_id: int
    channel: int
    name: str = ""
    frame_count: int = msgspec.field(name="frames")
    lengths: list[int]  # most frequent first
    max_length: int = msgspec.field(name="size")  # in bytes
    periodic: bool
    period: int  # in ns, like `jitter` and `max_gap`; the mean gap if not periodic
    jitter: int
    max_gap: int = msgspec.field(name="longest_gap")
    loss_rate: float = msgspec.field(name="lost")  # fraction of gaps with a missing frame
    # Fraction of frames that arrived off schedule.
    off_schedule_rate: float = msgspec.field(name="stray")
    max_burst: float = msgspec.field(name="burst")  # most frames seen at a flood's rate
    counters: list[Counter] = []
    checksum: Checksum | None = None
    selector: Field | None = None
    pages: list[Page]
    opaque: bool = False  # has an unknown checksum or a MAC, so it is never rewritten
    scorer: ScorerParameters = msgspec.field(name="screen")
    repair: RepairSpec | None = None
    checks: dict[Check, Enforcement] = {}
    definitions: list[SignalDefinition] = []

    def get_enforcement(self, check: Check) -> Enforcement:
        """A check that is newer than the model has no support, so it only reports."""
        return self.checks.get(check) or Enforcement()

    def get_level(self, check: Check) -> Level:
        return self.get_enforcement(check).level

    def add_support(self, check: Check, support: Support) -> None:
        """Merge `support` into the record of `check`, and reassess its level."""
        current = self.get_enforcement(check)
        self.checks[check] = assess_support(check, current.support + support, current.restriction)

    def restrict_check(self, check: Check, restriction: str) -> None:
        """Limit `check` to `report`. `restriction` is the reason that `inspect` shows."""
        support = self.get_enforcement(check).support
        self.checks[check] = assess_support(check, support, restriction)


class RepairNetwork(Protocol):
    """An AM-DDAE: maps changes of its input signals to changes of its output signals."""

    onnx: bytes

    def __call__(self, changes: Sequence[float], /) -> list[float]: ...


class RecordingInfo(Struct, frozen=True):
    name: str  # without its directory
    sha256: str  # of its IDs and payloads
    seconds: float
    frames: int
    fingerprints: bytes = b""  # hashes of sampled runs of frames, which identify an excerpt


class Provenance(Struct, kw_only=True):
    """Empty in a format 1 model."""

    release: str = ""
    date: str = ""  # ISO 8601, UTC
    recordings: list[RecordingInfo] = []
    databases: dict[str, str] = {}  # SHA-256 by file name
    is_trusted: bool = False  # learned with --trust


class Model(Struct, kw_only=True):
    channels: list[str]
    messages: list[Message]
    signals: list[Signal] = []
    seconds: float = 0.0
    notes: list[str] = []  # warnings about the training logs
    digest: str = ""
    surprisal_tables: bytes = msgspec.field(default=b"", name="surprise")
    # By message index.
    repair_networks: dict[int, RepairNetwork] = msgspec.field(
        default_factory=dict, name="repairers"
    )
    provenance: Provenance = msgspec.field(default_factory=Provenance)

    def group_signals_by_message(self) -> list[list[Signal]]:
        """The result is parallel to `messages`."""
        groups: list[list[Signal]] = [[] for _ in self.messages]
        for signal in self.signals:
            groups[signal.message_index].append(signal)
        return groups

    def get_message_name(self, can_id: int) -> str:
        return next((message.name for message in self.messages if message.can_id == can_id), "")
