"""Vehicle-independent features of an incident: no CAN IDs, payload bytes or timestamps.

Every feature is in [0, 1]. In a confirmed attack only the frames at level ATTACK count as flagged,
because the suspect frames beside them often belong to a healthy signal.
"""

import math
from collections.abc import Mapping
from typing import Final

from gatewayd.engine import verdict
from gatewayd.engine.incidents.incident import MAX_TARGETS, Incident
from gatewayd.engine.incidents.target import TargetStatistics
from gatewayd.frames.frame import SECOND, WORD_BYTES

# The keys, and their order, are part of the event format. The console shows the descriptions.
FEATURES: Final = {
    "pace": "flagged frames per second",
    "load": "bus load of the flagged frames",
    "ids": "number of IDs",
    "focus": "fraction on the most frequent ID",
    "strange": "fraction on unknown IDs",
    "crowded": "the ID's frame rate, relative to its learned rate",
    "room": "gap after a flagged frame, in periods of its ID",
    "uneven": "asymmetry of the gaps before and after a flagged frame",
    "forged": "Hamming distance from a flagged payload to the next payload",
    "fixed": "fraction of flagged payloads equal to the previous flagged one",
    "copied": "fraction of flagged payloads equal to the previous genuine one",
    "invented": "bit changes in flagged payloads, relative to genuine ones",
    "alien": "fraction of the ID's constant bits that flagged payloads changed",
    "proved": "confirmed as an attack",
    "convicted": "fraction of flagged frames confirmed as an attack",
    "silent": "fraction of evidence from silence",
    "surplus": "fraction of evidence from injected frames",
    "broken": "fraction of evidence from a checksum, length or random payload",
    "implausible": "fraction of evidence from a signal's jump or drift",
    "sliding": "fraction of evidence from unconfirmed drift, which healthy signals also show",
    "forbidden": "fraction of evidence from rules or the diagnostics policy",
    "sided": "fraction of evidence from frames on the wrong channel",
}

REASONS_BY_FEATURE: Final = {
    "silent": (verdict.SILENCE,),
    "surplus": (verdict.OFF_SCHEDULE, verdict.RIVAL_PAYLOAD, verdict.FLOOD, verdict.FUZZING),
    "broken": (verdict.CHECKSUM, verdict.NOISE, verdict.LENGTH),
    "implausible": (verdict.JUMP, verdict.DRIFT, verdict.OUT_OF_RANGE),
    "forbidden": (verdict.RULE, verdict.RATE_LIMIT, verdict.DIAGNOSTIC),
    "sided": (verdict.WRONG_SIDE,),
}

MAX_FRAMES_PER_SECOND: Final = 10_000  # the top of the logarithmic scale of `pace`
FULL_BUS_FRAMES_PER_SECOND: Final = 4000  # at 500 kbit/s
MAX_RATE_RATIO: Final = 8  # the top of the logarithmic scale of `crowded`
MIN_BITS_PER_FRAME: Final = 0.1  # a smaller mean change counts as a constant payload
MAX_ANALYSED_IDS: Final = 8  # bounds the cost, because this runs between two frames


def compute_features(incident: Incident, periods: Mapping[int, int]) -> dict[str, float]:
    """`periods` maps each ID of the model to its period. Features equal to 0 are omitted."""
    reason_counts = {
        summary.reason: int(summary.max_level_count)
        for summary in incident.reason_summaries
        if summary is not None and summary.verdict.level == incident.level
    }
    count = sum(reason_counts.values())
    values = {
        name: sum(reason_counts.get(reason, 0) for reason in reasons) / count
        for name, reasons in REASONS_BY_FEATURE.items()
    }
    if incident.level == verdict.ATTACK:
        values |= {"proved": 1.0, "convicted": count / incident.frame_count}
    else:
        values["sliding"] = reason_counts.get(verdict.DRIFT, 0) / count
    if values["silent"] < 1:
        values |= _compute_frame_features(incident, count, periods)
    clamped = {name: round(min(max(value, 0.0), 1.0), 2) for name, value in values.items()}
    return {name: float(value) for name, value in clamped.items() if value}


def _compute_frame_features(
    incident: Incident, count: int, periods: Mapping[int, int]
) -> dict[str, float]:
    counts = {
        can_id: int(target.flagged.frame_count)
        for can_id, target in incident.targets.items()
        if target.level == incident.level
    }
    known_count = sum(frame_count for can_id, frame_count in counts.items() if can_id in periods)
    end_time = incident.last_attack_time if incident.level == verdict.ATTACK else incident.last_time
    frame_rate = _divide_or_zero((count - 1) * SECOND, end_time - incident.level_start_time)
    values = {
        "pace": math.log(1 + frame_rate, MAX_FRAMES_PER_SECOND),
        "load": frame_rate / FULL_BUS_FRAMES_PER_SECOND,
        "ids": math.log(len(counts) or 1, MAX_TARGETS),
        "focus": max(counts.values(), default=0) / count,
        "strange": 1 - known_count / count,
    }
    top_ids = sorted(counts, key=lambda can_id: -counts[can_id])[:MAX_ANALYSED_IDS]
    total_weight = sum(counts[can_id] for can_id in top_ids)
    for can_id in top_ids:
        target = incident.targets[can_id]
        for name, value in _compute_target_features(target, periods.get(can_id, 0)).items():
            values[name] = values.get(name, 0.0) + min(value, 1.0) * counts[can_id] / total_weight
    return values


def _compute_target_features(target: TargetStatistics, period: int) -> dict[str, float]:
    flagged = target.flagged
    bit_count = 8 * int(flagged.last_frame.length)
    rate_ratio = _divide_or_zero(target.span_frame_count * period, target.span_ns)
    constant_mask = ~int(target.changing_mask) & ((1 << min(bit_count, 8 * WORD_BYTES)) - 1)
    novel_bits = _divide_or_zero(flagged.novel_bit_count, flagged.frame_count - 1)
    # A replayed recording has half as many novel bits as the genuine sender changes.
    replay_bits = (
        _divide_or_zero(target.genuine_bit_count, target.genuine_transition_count) / 2
        + MIN_BITS_PER_FRAME
    )
    return {
        "crowded": math.log(max(rate_ratio, 1), MAX_RATE_RATIO),
        "room": _divide_or_zero(flagged.total_gap_ns, flagged.transition_count * period),
        "uneven": _divide_or_zero(flagged.total_gap_asymmetry, flagged.transition_count - 1),
        "forged": 2
        * _divide_or_zero(flagged.transition_bit_count, flagged.transition_count * bit_count),
        "fixed": _divide_or_zero(flagged.repeat_count, flagged.frame_count - 1),
        "copied": _divide_or_zero(flagged.copy_count, flagged.frame_count),
        "invented": novel_bits / (novel_bits + replay_bits),
        "alien": _divide_or_zero(
            (int(flagged.differing_mask) & constant_mask).bit_count(), constant_mask.bit_count()
        ),
    }


def _divide_or_zero(numerator: int | float, denominator: int | float) -> float:
    return numerator / denominator if denominator > 0 else 0.0
