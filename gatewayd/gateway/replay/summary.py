"""The summary that a replay logs at its end."""

from collections.abc import Iterator
from dataclasses import asdict

from gatewayd.engine.verdict import ATTACK, DROP, PASS, REPAIR, SUSPECT
from gatewayd.gateway.replay.batch_evaluator import ATTACK_LABEL, GENUINE_LABEL, BatchEvaluator
from gatewayd.gateway.replay.scores import Score
from gatewayd.telemetry.counters import Counters
from gatewayd.telemetry.coverage import compute_coverage, count_unknown_ids, list_coverage_gaps

type LogRecord = tuple[str, dict[str, object]]


def build_summary(
    evaluator: BatchEvaluator, is_protect_mode: bool, incident_count: int, skipped_count: int
) -> Iterator[LogRecord]:
    action_keys = ("dropped", "repaired") if is_protect_mode else ("would_drop", "would_repair")
    frame_count = (
        evaluator.count_frames() + evaluator.warm_up_frame_count + evaluator.error_frame_count
    )
    counts = {
        "frames": frame_count,
        "passed": evaluator.count_frames(action=PASS if is_protect_mode else None),
        action_keys[0]: evaluator.count_frames(action=DROP),
        action_keys[1]: evaluator.count_frames(action=REPAIR),
        "suspect": evaluator.count_frames(level=SUSPECT),
        "attack": evaluator.count_frames(level=ATTACK),
        "incidents": incident_count,
    }
    optional_counts = {
        "unjudged": evaluator.warm_up_frame_count,
        "error_frames": evaluator.error_frame_count,
        "skipped": skipped_count,
    }
    yield "summary", {**counts, **{name: count for name, count in optional_counts.items() if count}}


def build_coverage_summary(counters: Counters) -> Iterator[LogRecord]:
    """Yields nothing if the model covers every frame."""
    coverage, gaps = compute_coverage(counters.channels), list_coverage_gaps(counters.channels)
    if gaps or (coverage is not None and coverage < 1):
        yield (
            "coverage: if this log is free of attacks, learn from it to close the gaps",
            {
                "covered": coverage,
                "unknown_ids": count_unknown_ids(counters.channels),
                "gaps": ", ".join(f"{gap.id} {gap.kind} {gap.count}" for gap in gaps),
            },
        )


def build_score_summary(
    evaluator: BatchEvaluator, detector_scores: dict[str, Score]
) -> Iterator[LogRecord]:
    """Yields nothing if no evaluated frame has a label."""
    true_positives = evaluator.count_frames(ATTACK_LABEL, ATTACK)
    false_positives = evaluator.count_frames(GENUINE_LABEL, ATTACK)
    own_score = Score(
        true_positives,
        false_positives,
        evaluator.count_frames(ATTACK_LABEL) - true_positives,
        evaluator.count_frames(GENUINE_LABEL) - false_positives,
    )
    if own_score == Score():
        return
    for name, score in {"gatewayd": own_score, **detector_scores}.items():
        fields = {"detector": name} if detector_scores else {}
        ratios = {"precision": score.precision, "recall": score.recall, "f1": score.f1}
        yield "score against the log's labels", {**fields, **ratios}
        yield "confusion matrix", {**fields, **asdict(score)}
