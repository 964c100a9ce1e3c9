"""Finds time spans of the training logs that are structurally an attack.

The owner says that the logs are clean, so what is merely unlike the rest of them is kept.
"""

from dataclasses import dataclass

import numpy as np

from gatewayd.engine import verdict
from gatewayd.frames.frame import ID_MASK, MICROSECOND, SECOND, format_can_id
from gatewayd.learning.calibration import Fold
from gatewayd.learning.traffic import Series, Span, Traffic
from gatewayd.learning.validation import validate_model
from gatewayd.model.schema import Model

MIN_EPISODE_FRAMES = 25  # fewer are vehicle irregularities, which calibration handles
EPISODE_GAP_NS = SECOND  # a longer pause separates two episodes
EPISODE_MARGIN_NS = SECOND // 2  # excluded on both sides, to cover the detection latency
NORMAL_EPISODE_COUNT = 4  # behaviour that recurs this often is normal for the ID
NORMAL_TIME_RATIO = 0.5  # as is behaviour that lasts for this fraction of the logs
MIN_FILLER_RATIO = 0.9  # of a flood's frames with one payload; allows for the ID's genuine frames
SATURATING_GAP_NS = 700 * MICROSECOND  # one ID at this rate takes a third of a 500 kbit/s bus
MIN_FUZZED_IDS = 100  # more than the devices of a bus announce at once


@dataclass(frozen=True)
class Intrusion:
    span: Span
    description: str


def find_bus_attacks(traffic: Traffic) -> list[Intrusion]:
    """Find floods and fuzzing, which are detectable without a model."""
    results = validate_model(Model(channels=[], messages=[]), traffic)
    attacks = [attack for result in results for attack in result.attacks]
    spans = _find_episodes([time for time, reason, _ in attacks if reason is verdict.FUZZING])
    intrusions = []
    if spans and _count_transient_ids(traffic, spans) >= MIN_FUZZED_IDS:
        intrusions = [Intrusion(span, "fuzzing") for span in spans]
    for series, result in zip(traffic.series, results, strict=True):
        times = [time for time, reason, _ in result.attacks if reason is verdict.FLOOD]
        spans = _find_episodes(times)
        is_normal = _is_normal_behaviour(spans, traffic)
        intrusions += [
            Intrusion(span, f"a flood of {format_can_id(series.can_id)}")
            for span in spans
            if _is_denial_of_service(series, span, is_normal)
        ]
    return intrusions


def find_message_attacks(traffic: Traffic, folds: list[Fold]) -> list[Intrusion]:
    """Find structural evidence on IDs that have one periodic sender in the other fold."""
    intrusions = []
    for index, series in enumerate(traffic.series):
        spans = _find_episodes(
            [
                time
                for fold in folds
                if fold.model.messages[index].periodic
                for time, _, is_structural in fold.results[index].attacks
                if is_structural
            ]
        )
        if not _is_normal_behaviour(spans, traffic):
            description = f"a second sender on {format_can_id(series.can_id)}"
            intrusions += [Intrusion(span, description) for span in spans]
    return intrusions


def merge_intrusions(intrusions: list[Intrusion]) -> list[Intrusion]:
    """Merge overlapping intrusions, keeping the description of the earliest."""
    merged: list[Intrusion] = []
    for current in sorted(intrusions, key=lambda intrusion: intrusion.span):
        if merged and current.span[0] <= merged[-1].span[1]:
            start, end = merged[-1].span
            merged[-1] = Intrusion((start, max(end, current.span[1])), merged[-1].description)
        else:
            merged.append(current)
    return merged


def _find_episodes(times: list[int]) -> list[Span]:
    ordered = np.sort(times)
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > EPISODE_GAP_NS) + 1)
    return [
        (int(run[0]) - EPISODE_MARGIN_NS, int(run[-1]) + EPISODE_MARGIN_NS)
        for run in runs
        if len(run) >= MIN_EPISODE_FRAMES
    ]


def _is_normal_behaviour(spans: list[Span], traffic: Traffic) -> bool:
    seconds = sum(end - start for start, end in spans) / SECOND
    return len(spans) >= NORMAL_EPISODE_COUNT or seconds > NORMAL_TIME_RATIO * traffic.seconds


def _count_transient_ids(traffic: Traffic, spans: list[Span]) -> int:
    """Count the IDs that are sent mostly within `spans`. An ECU that wakes up keeps sending."""
    pairs = zip(traffic.series, traffic.exclude_spans(spans).series, strict=True)
    return sum(2 * len(outside) < len(series) for series, outside in pairs)


def _is_denial_of_service(series: Series, span: Span, is_normal: bool) -> bool:
    """A genuine burst carries data, but a flood repeats one payload or uses the top priority."""
    burst = series[slice(*np.searchsorted(series.times, span))]
    _, payload_counts = np.unique(burst.payloads, axis=0, return_counts=True)
    is_filler = payload_counts.max() > MIN_FILLER_RATIO * len(burst)
    is_saturating = np.diff(burst.times).mean() < SATURATING_GAP_NS
    return not series.can_id & ID_MASK or bool(is_filler and (is_saturating or not is_normal))
