"""Runs frames through an engine, with the gateway's ticks, and records every verdict."""

from dataclasses import dataclass
from typing import NamedTuple

from gatewayd.engine.engine import Engine
from gatewayd.engine.pipeline import TICK_INTERVAL_NS
from gatewayd.engine.verdict import ATTACK, DROP, NO_REASON, PASS, Reason
from gatewayd.evaluation.outcomes import Outcome
from gatewayd.evaluation.scoring import score_outcomes
from gatewayd.evaluation.tally import sum_tallies
from gatewayd.frames.frame import Frame

FRAME_FIELDS = ("timestamp_ns", "can_id", "length", "head", "tail", "flags", "channel_index")


class Finding(NamedTuple):
    """A copy of one frame's verdict, since the engine reuses its `Verdict` object."""

    frame: Frame
    level: int
    action: int
    reason: Reason
    explanation: str
    repaired: Frame | None

    @classmethod
    def from_verdict(cls, frame, verdict):
        decision = verdict.level, verdict.action, verdict.reason
        return cls(frame, *decision, verdict.format_explanation(), verdict.repaired_frame)

    def __repr__(self):
        return f"{self.frame} level {self.level}, action {self.action}: {self.explanation}"


@dataclass
class EngineRun:
    frames: list[Frame]
    findings: dict[int, Finding]  # by frame index; frames with a plain `ok,pass` are omitted
    suspensions: list[Finding]
    notices: list[str]

    @property
    def stopped(self):
        """The findings of frames that were dropped, repaired or classified as an attack."""
        return [
            finding
            for finding in self.findings.values()
            if finding.action != PASS or finding.level == ATTACK
        ]

    @property
    def stopped_frames(self):
        return [finding.frame for finding in self.stopped]

    @property
    def delivered(self):
        """The frames that a receiver behind the gateway would get."""
        return [
            (finding and finding.repaired) or frame
            for index, frame in enumerate(self.frames)
            if not (finding := self.findings.get(index)) or finding.action != DROP
        ]

    def filter_by_reason(self, reason):
        return [finding for finding in self.findings.values() if finding.reason is reason]

    def compute_tally(self, truth):
        outcomes = {
            index: Outcome(
                finding.level, finding.action, finding.repaired and finding.repaired.data
            )
            for index, finding in self.findings.items()
        }
        return sum_tallies(score_outcomes(self.frames, truth, outcomes).values())


def evaluate_frames(model, frames, channels=("can0", "can1")):
    return run_engine(Engine(model, list(channels)), frames)


def run_engine(engine, frames):
    run, last_tick_ns = EngineRun(frames, {}, [], engine.notices), 0
    for index, frame in enumerate(frames):
        if abs(frame.timestamp_ns - last_tick_ns) >= TICK_INTERVAL_NS:
            last_tick_ns = frame.timestamp_ns
            run.suspensions += [Finding.from_verdict(*pair) for pair in engine.tick(last_tick_ns)]
        verdict = engine.evaluate_frame(frame)
        if verdict.reason is not NO_REASON or verdict.level or verdict.action:
            run.findings[index] = Finding.from_verdict(frame, verdict)
    return run


def replace_fields(frame, **fields):
    """Return a copy of `frame`; an unknown name in `fields` raises TypeError."""
    return Frame(**{name: getattr(frame, name) for name in FRAME_FIELDS} | fields)


def merge_by_time(*streams):
    frames = (frame for stream in streams for frame in stream)
    return sorted(frames, key=lambda frame: frame.timestamp_ns)
