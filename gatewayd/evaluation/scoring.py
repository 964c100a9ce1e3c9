"""Scores the outcome of each frame against the ground truth."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from gatewayd.engine.verdict import ATTACK, OK, REPAIR
from gatewayd.evaluation.outcomes import PASSED_OK, Outcomes
from gatewayd.evaluation.tally import Tally
from gatewayd.frames.frame import SECOND, Frame
from gatewayd.sim.attackers import MASQUERADE_KINDS, SIGNAL_ATTACKS
from gatewayd.sim.attacks import GroundTruth
from gatewayd.sim.traffic_profile import ByteField

ALARM_GAP_NS = SECOND  # false `attack` verdicts closer than this count as one alarm
MIN_DETECTED_PERCENT = 10  # of a masquerade's frames, so that a stray verdict does not count


class Segment(NamedTuple):
    """An episode, and the genuine frames from its start to the next episode."""

    kind: str
    episode: int


CLEAN_SEGMENT = Segment("", 0)  # the frames before the first episode


def score_outcomes(
    frames: Sequence[Frame], truth: dict[int, GroundTruth], outcomes: Outcomes
) -> dict[Segment, Tally]:
    return _Scorer(frames, truth, outcomes).compute_tallies()


class _Scorer:
    def __init__(self, frames: Sequence[Frame], truth: dict[int, GroundTruth], outcomes: Outcomes):
        self._frames, self._truth, self._outcomes = frames, truth, outcomes
        self._tallies = {CLEAN_SEGMENT: Tally()}
        # Genuine frames whose payload an identical injected frame delivered.
        self._substituted_indices: set[int] = set()
        self._genuine_indices_by_id: dict[int, list[int]] = {
            frames[index].can_id: [] for index in truth
        }
        for index, frame in enumerate(frames if truth else ()):
            if frame.can_id in self._genuine_indices_by_id and index not in truth:
                self._genuine_indices_by_id[frame.can_id].append(index)

    def compute_tallies(self) -> dict[Segment, Tally]:
        episodes = defaultdict(list)
        for index, entry in sorted(self._truth.items()):
            episodes[Segment(entry.kind, entry.episode)].append(index)
        for segment, indices in episodes.items():
            self._tallies[segment] = self._score_episode(segment.kind, indices)
        self._sum_signal_errors()
        self._score_genuine_frames([0, *(indices[0] for indices in episodes.values())])
        return self._tallies

    def _get_level(self, index: int) -> int:
        return self._outcomes.get(index, PASSED_OK).level

    def _is_repaired(self, index: int) -> bool:
        return self._outcomes.get(index, PASSED_OK).action == REPAIR

    def _get_delivered_payload(self, index: int) -> bytes | None:
        return self._outcomes.get(index, PASSED_OK).get_delivered_payload(self._frames[index])

    def _is_delivered_unchanged(self, index: int) -> bool:
        return self._get_delivered_payload(index) == self._frames[index].data

    def _score_episode(self, kind: str, indices: list[int]) -> Tally:
        tally = Tally(episodes=1)
        flagged = [index for index in indices if self._get_level(index) == ATTACK]
        if flagged:
            delay_ns = self._frames[flagged[0]].timestamp_ns - self._frames[indices[0]].timestamp_ns
            tally.detection_delays.append(delay_ns / SECOND)
        if kind in MASQUERADE_KINDS or kind in SIGNAL_ATTACKS:
            self._score_masquerade(tally, indices, len(flagged))
        else:
            self._score_injection(tally, indices, count_duplicates=kind == "copy-flood")
        return tally

    def _score_injection(self, tally: Tally, indices: list[int], count_duplicates: bool) -> None:
        for index in indices:
            is_delivered = self._is_delivered_unchanged(index)
            # A duplicate of an adjacent genuine frame carries no false data, and can replace it.
            duplicates = self._find_genuine_duplicates(index)
            if is_delivered:
                self._substituted_indices.update(duplicates)
            if count_duplicates or not duplicates:
                tally.injected += 1
                tally.stopped += not is_delivered

    def _find_genuine_duplicates(self, index: int) -> list[int]:
        frame = self._frames[index]
        genuine_indices = self._genuine_indices_by_id[frame.can_id]
        position = bisect(genuine_indices, index)
        adjacent = genuine_indices[max(position - 1, 0) : position + 1]
        return [other for other in adjacent if self._frames[other].has_same_payload(frame)]

    def _score_masquerade(self, tally: Tally, indices: list[int], flagged_count: int) -> None:
        suspected_count = sum(self._get_level(index) != OK for index in indices)
        tally.masquerades, tally.forged, tally.flagged = 1, len(indices), flagged_count
        tally.caught = int(100 * flagged_count >= MIN_DETECTED_PERCENT * len(indices))
        tally.noticed = int(100 * suspected_count >= MIN_DETECTED_PERCENT * len(indices))
        tally.repaired = sum(map(self._is_repaired, indices))

    def _sum_signal_errors(self) -> None:
        """Models the receivers of each forged ID, which hold the last delivered payload."""
        forged_ids = {
            self._frames[index].can_id
            for index, entry in self._truth.items()
            if entry.original_payload
        }
        last_genuine: dict[int, bytes] = {}
        last_delivered: dict[int, bytes] = {}
        for index, frame in enumerate(self._frames if forged_ids else ()):
            can_id = frame.can_id
            if can_id not in forged_ids:
                continue
            if (delivered := self._get_delivered_payload(index)) is not None:
                last_delivered[can_id] = delivered
            if (entry := self._truth.get(index)) is None:
                last_genuine[can_id] = frame.data
            elif can_id in last_genuine and can_id in last_delivered:
                self._add_signal_error(index, entry, last_delivered[can_id], last_genuine[can_id])

    def _add_signal_error(
        self, index: int, entry: GroundTruth, delivered: bytes, held: bytes
    ) -> None:
        original, forged = entry.original_payload, self._frames[index].data
        if not original:
            return
        tally = self._tallies[Segment(entry.kind, entry.episode)]
        residual_error = _measure_error(delivered, original, entry.field)
        tally.error_delivered += residual_error
        tally.error_undefended += _measure_error(forged, original, entry.field)
        if self._is_repaired(index):
            tally.scored_repairs += 1
            tally.corrupted_bytes += sum(
                original_byte == forged_byte != delivered_byte
                for original_byte, forged_byte, delivered_byte in zip(
                    original, forged, delivered, strict=False
                )
            )
            tally.error_repaired += residual_error
            tally.error_held += _measure_error(held, original, entry.field)

    def _score_genuine_frames(self, segment_starts: list[int]) -> None:
        tallies = list(self._tallies.values())
        segment_ends = [*segment_starts[1:], len(self._frames)]
        for tally, start, end in zip(tallies, segment_starts, segment_ends, strict=True):
            tally.genuine = end - start
        for index in self._truth:
            tallies[bisect(segment_starts, index) - 1].genuine -= 1
        last_alarm_ns = None
        for index in sorted(self._outcomes.keys() - self._truth.keys()):
            frame, tally = self._frames[index], tallies[bisect(segment_starts, index) - 1]
            tally.suspected += self._get_level(index) != OK
            if not self._is_delivered_unchanged(index) and index not in self._substituted_indices:
                tally.harmed += 1
                tally.harmed_ids[frame.can_id] += 1
            if self._get_level(index) == ATTACK:
                if last_alarm_ns is None or abs(frame.timestamp_ns - last_alarm_ns) > ALARM_GAP_NS:
                    tally.false_alarms += 1
                last_alarm_ns = frame.timestamp_ns


def _measure_error(payload: bytes, original: bytes, field: ByteField | None) -> float:
    """As a fraction of the range of `field` or, without a field, of a byte."""
    if field is None:
        pairs = zip(payload, original, strict=False)
        return fmean(abs(actual - expected) for actual, expected in pairs) / 255
    return min(1.0, abs(field.read(payload) - field.read(original)) / field.value_range)
