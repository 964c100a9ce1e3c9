"""Summarises a model and its coverage gaps. The dataclass fields are JSON keys and headings."""

from dataclasses import dataclass

from gatewayd.frames.frame import MILLISECOND, REMOTE_FLAG, format_can_id
from gatewayd.learning.check_summary import CheckRow, describe_check
from gatewayd.learning.signal_summary import assess_protection
from gatewayd.learning.traffic import locate_lowest_bit
from gatewayd.model.enforcement import Check
from gatewayd.model.schema import Field, Message, Model, Provenance, Signal

MIN_SCHEDULE_FRAMES = 30  # fewer do not establish an ID's schedule
MIN_COVERAGE_SECONDS = 240  # in a shorter drive, few relations between signals are validated
MIN_SIGNAL_COUNT = 5  # fewer suggest that the vehicle was parked
MIN_NOISE_CHECK_BYTES = 3  # a shorter payload rarely has enough improbable bytes


@dataclass(frozen=True)
class MessageRow:
    id: str
    name: str
    channel: str
    period_ms: float | None
    bytes: int
    framing: str
    checks: str
    against_injection: str
    against_masquerade: str
    repair: str


@dataclass(frozen=True)
class SignalRow:
    id: str
    signal: str
    bits: str
    low: float
    high: float
    unit: str
    largest_step: float
    related_to: str
    jump: str
    slide: str
    step_passed: float | None  # the largest forged step that passes; None if any size does
    drift_passed: float | None
    detection_ms: int | None
    unprotected: str  # why any step within the range passes


@dataclass(frozen=True)
class ModelSummary:
    summary: list[str]
    messages: list[MessageRow]
    signals: list[SignalRow]
    waivers: list[str]
    notes: list[str]
    checks: list[CheckRow]
    provenance: Provenance


def describe_model(model: Model) -> ModelSummary:
    signals_by_message = model.group_signals_by_message()
    checks = [
        describe_check(
            _format_id(message),
            model.channels[message.channel],
            check,
            message.get_enforcement(check),
        )
        for message, signals in zip(model.messages, signals_by_message, strict=True)
        for check in _list_applicable_checks(message, signals)
    ]
    waivers = [
        f"{row.id}: the {row.check} check does not act, as {row.why}"
        for row in checks
        if row.level != "enforce"
    ]
    messages = [
        _build_message_row(model, *pair)
        for pair in zip(model.messages, signals_by_message, strict=True)
    ]
    signals = [_build_signal_row(model, signal) for signal in model.signals]
    return ModelSummary(
        summarise_model(model), messages, signals, waivers, model.notes, checks, model.provenance
    )


def summarise_model(model: Model) -> list[str]:
    messages, frame_count = model.messages, sum(message.frame_count for message in model.messages)
    duration_text = f", {model.seconds:.0f} s of traffic" if model.seconds else ""
    return [
        f"Learned {len(messages)} IDs from {frame_count:,} frames{duration_text}.",
        f"{sum(message.periodic for message in messages)} are periodic,"
        f" {sum(bool(message.counters) for message in messages)} have a counter and"
        f" {sum(bool(message.checksum) for message in messages)} a checksum.",
        f"{len(model.signals)} signals move smoothly,"
        f" {sum(bool(signal.references) for signal in model.signals)} of them with others;"
        f" {len(model.repair_networks)} IDs have a repair network.",
        _assess_coverage(model),
    ]


def describe_provenance(provenance: Provenance) -> list[str]:
    if not provenance.release:
        return []
    date_text = f" on {provenance.date}" * bool(provenance.date)
    trust_text = ", with --trust" * provenance.is_trusted
    return [
        f"Learned by gatewayd {provenance.release}{date_text}{trust_text}.",
        *(f"Database {name!r}: SHA-256 {sha256}" for name, sha256 in provenance.databases.items()),
    ]


def _assess_coverage(model: Model) -> str:
    rare_count = sum(
        message.periodic and message.frame_count < MIN_SCHEDULE_FRAMES for message in model.messages
    )
    if not model.seconds:
        return "Without times it cannot stop a second sender: record with `candump -l`."
    if model.seconds < MIN_COVERAGE_SECONDS:
        rare_text = f", and {rare_count} slow IDs were seen only a few times" if rare_count else ""
        return (
            f"That is short: it stops injected frames, but repairs less{rare_text}."
            " Five minutes of varied driving is enough."
        )
    if len(model.signals) < MIN_SIGNAL_COUNT:
        return "That is long enough, but few signals moved: record while driving."
    return "That is long enough. Check it on another drive with `gatewayd evaluate`."


def _format_id(message: Message) -> str:
    return format_can_id(message.can_id) + " (remote)" * bool(message.can_id & REMOTE_FLAG)


def _format_field(field: Field) -> str:
    """Return BYTE.BIT+WIDTH, by the position of the least significant bit."""
    byte, bit = locate_lowest_bit(field)
    return f"{byte}.{bit}+{field.width}" + " big-endian" * field.big_endian


def _list_applicable_checks(message: Message, signals: list[Signal]) -> list[Check]:
    supported: dict[Check, bool] = {
        "flood": True,
        "rivals": message.max_length > 0,
        "checksum": message.checksum is not None,
        "noise": message.max_length >= MIN_NOISE_CHECK_BYTES,
        "jump": any(
            reference.margin <= signal.high - signal.low
            for signal in signals
            for reference in signal.references
        ),
        "slide": any(
            signal.drift_enforced and reference.is_copy
            for signal in signals
            for reference in signal.references
        ),
    }
    return [check for check, is_supported in supported.items() if is_supported]


def _list_enforced_checks(message: Message, signals: list[Signal]) -> list[Check]:
    checks = _list_applicable_checks(message, signals)
    return [check for check in checks if message.get_level(check) == "enforce"]


def _build_message_row(model: Model, message: Message, signals: list[Signal]) -> MessageRow:
    checks = _list_enforced_checks(message, signals)
    framing = [f"counter {_format_field(counter.field)}" for counter in message.counters]
    if message.checksum:
        framing.append(f"{message.checksum.scheme} {_format_field(message.checksum.field)}")
    if message.selector:
        framing.append(f"{len(message.pages)} pages by {_format_field(message.selector)}")
    injection = "floods only"
    if "rivals" in checks:
        has_schedule = message.periodic and message.frame_count >= MIN_SCHEDULE_FRAMES
        injection = "strong" if has_schedule else "weak: no sure schedule"
    attack_by_check = {
        "slide": "slides",
        "jump": "jumps",
        "noise": "noise",
        "checksum": "bad checksums",
    }
    masquerade = ", ".join(attack_by_check[check] for check in checks if check in attack_by_check)
    repair = "holds"
    if message.opaque:
        repair = "never: has check bytes of an unknown kind"
    elif message.repair:
        repair = f"predicts ({message.repair.error_vs_hold:.2f} of the error of holding)"
    return MessageRow(
        id=_format_id(message),
        name=message.name,
        channel=model.channels[message.channel],
        period_ms=round(message.period / MILLISECOND, 2) if message.periodic else None,
        bytes=message.lengths[0],
        framing=", ".join(framing),
        checks=", ".join(checks),
        against_injection=injection,
        against_masquerade=masquerade or "none",
        repair=repair,
    )


def _build_signal_row(model: Model, signal: Signal) -> SignalRow:
    message = model.messages[signal.message_index]
    references = [model.signals[reference.signal_index] for reference in signal.references]
    low, high = sorted(value * signal.scale + signal.offset for value in (signal.low, signal.high))
    reported = any(reference.detects_drift for reference in signal.references)
    protection = assess_protection(message, signal)
    step_passed, drift_passed = (
        limit and float(f"{abs(limit * signal.scale):.3g}")
        for limit in (protection.step_limit, protection.drift_limit)
    )
    return SignalRow(
        id=_format_id(message),
        signal=signal.name,
        bits=_format_field(signal.field),
        low=low,
        high=high,
        unit=signal.unit,
        largest_step=abs(signal.max_step * signal.scale),
        related_to=", ".join(
            f"{_format_id(model.messages[other.message_index])} {other.name}"
            for other in references
        ),
        jump="stopped" if step_passed else "reported",
        slide="stopped" if drift_passed else "reported" if reported else "unseen",
        step_passed=step_passed,
        drift_passed=drift_passed,
        detection_ms=protection.detection_ns and protection.detection_ns // MILLISECOND,
        unprotected=protection.gap,
    )
