"""Selects and decodes the signal that an incident falsified, with its false and true values."""

from typing import Final, NamedTuple

from gatewayd.engine.incidents.incident import FrameSeries
from gatewayd.engine.verdict import DRIFT, JUMP
from gatewayd.frames.frame import SECOND, Frame, format_can_id
from gatewayd.model.bit_field import BitField
from gatewayd.model.schema import Message, Model, Signal
from gatewayd.model.signal_decoder import SignalDecoder, format_signal_label
from gatewayd.telemetry.events import (
    MAX_NAME_LENGTH,
    Baseline,
    ForgedSignal,
    Series,
    round_significant,
)

type Point = tuple[int, float, float]  # timestamp in nanoseconds, false value, true value
type FramePair = tuple[Frame, Frame]  # forged, and repaired or genuine

RANKING_PAIR_COUNT: Final = 4  # signals are ranked on a subsample, since this runs between frames


class Selection(NamedTuple):
    name: str
    unit: str
    baseline: Baseline
    points: list[Point]


def describe_signal(
    frames: FrameSeries, start_time: int, model: Model, subject: str
) -> tuple[ForgedSignal, Series] | tuple[None, None]:
    """Return the signal at its largest deviation, and its series.

    `subject` is what the event's summary names; if it is a signal of `frames`, it is selected.
    """
    selection = _select_signal(frames, model, subject)
    if selection is None:
        return None, None
    name, unit, baseline, points = selection
    can_id = format_can_id(frames.can_id)
    series = Series(
        can_id,
        format_signal_label(name, unit)[:MAX_NAME_LENGTH],
        [round((timestamp - start_time) / SECOND, 3) for timestamp, _, _ in points],
        [round_significant(observed) for _, observed, _ in points],
        [round_significant(expected) for _, _, expected in points],
    )
    _, observed, expected = max(points, key=lambda point: abs(point[1] - point[2]))
    forged_signal = ForgedSignal(
        id=can_id,
        name=name[:MAX_NAME_LENGTH],
        unit=unit[:MAX_NAME_LENGTH],
        observed=round_significant(observed),
        expected=round_significant(expected),
        baseline=baseline,
    )
    return forged_signal, series


def _select_signal(frames: FrameSeries, model: Model, subject: str) -> Selection | None:
    """Prefer the signal that the verdicts name, unless few of the frames have such a verdict."""
    signals = [
        signal
        for signal in model.signals
        if model.messages[signal.message_index].can_id == frames.can_id
    ]
    named = _select_named_signal(frames, signals, subject)
    if not signals or (named and format_signal_label(named.name, named.unit) == subject):
        return named
    message = model.messages[signals[0].message_index]
    min_pair_count = 2 * len(named.points) if named else 0
    repairs = [
        (frame, verdict.repaired_frame)
        for frame, verdict, _ in frames.points
        if verdict.repaired_frame is not None
    ]
    if len(repairs) > min_pair_count:
        return _select_changed_signal(message, signals, repairs, "repaired") or named
    injections = [(frame, genuine) for frame, _, genuine in frames.points if genuine is not None]
    if len(injections) > min_pair_count:
        return _select_changed_signal(message, signals, injections, "genuine") or named
    return named


def _select_named_signal(
    frames: FrameSeries, signals: list[Signal], subject: str
) -> Selection | None:
    """Select `subject`, or else the first signal that a jump or drift verdict names."""
    flagged = [
        (frame, verdict) for frame, verdict, _ in frames.points if verdict.reason in (JUMP, DRIFT)
    ]
    if not flagged:
        return None
    labels = [verdict.subject for _, verdict in flagged]
    label = subject if subject in labels else labels[0]
    names = [(signal.name, signal.unit) for signal in signals]
    name, unit = next((pair for pair in names if format_signal_label(*pair) == label), (label, ""))
    is_repaired = any(verdict.repaired_frame is not None for _, verdict in flagged)
    points = [
        (frame.timestamp_ns, verdict.observed, verdict.expected)
        for frame, verdict in flagged
        if verdict.subject == label
    ]
    return Selection(name, unit, "repaired" if is_repaired else "predicted", points)


def _select_changed_signal(
    message: Message, signals: list[Signal], pairs: list[FramePair], baseline: Baseline
) -> Selection | None:
    """Select the signal that differs most within `pairs`, relative to its learned range."""
    pairs_by_page = _group_by_page(message, pairs)
    best_signal, best_error = None, 0.0
    for signal in signals:
        page_pairs = pairs_by_page[signal.page_index]
        sampled = page_pairs[:: len(page_pairs) // RANKING_PAIR_COUNT or 1]
        decode = SignalDecoder(signal).get_unwrapped_value
        errors = [abs(float(decode(forged) - decode(reference))) for forged, reference in sampled]
        if baseline == "genuine":
            # Every signal of a repeated payload goes stale, but only the forged one starts false.
            # The genuine frame is up to a period old, so a difference of one step is normal.
            errors = [error for error in errors[:1] if error > signal.max_step]
        error = sum(errors) / (len(errors) or 1) / (signal.high - signal.low or 1)
        if error > best_error:
            best_signal, best_error = signal, error
    if best_signal is None:
        return None
    get_value = SignalDecoder(best_signal).get_physical_value
    points = [
        (forged.timestamp_ns, get_value(forged), get_value(reference))
        for forged, reference in pairs_by_page[best_signal.page_index]
    ]
    return Selection(best_signal.name, best_signal.unit, baseline, points)


def _group_by_page(message: Message, pairs: list[FramePair]) -> list[list[FramePair]]:
    """Return, for each page of `message`, the pairs whose frames both have that page."""
    if message.selector is None:
        return [pairs]
    read_selector = BitField(message.selector).read
    selectors = [(read_selector(forged), read_selector(reference)) for forged, reference in pairs]
    return [
        [
            pair
            for pair, (first, second) in zip(pairs, selectors, strict=True)
            if first == second == page.selector
        ]
        for page in message.pages
    ]
