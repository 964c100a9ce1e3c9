"""Unseen IDs and values are counted, and reach the metrics, the status and a replay's log."""

import json

import pytest
from support.builders import build_message, build_model, build_stream
from support.cli import run_gatewayd
from support.engine import merge_by_time
from support.reports import FakeCloud

from gatewayd.engine.coverage import MAX_UNKNOWN_IDS, Coverage
from gatewayd.engine.verdict import ATTACK, PASS, SUSPECT, UNKNOWN_ID, Verdict
from gatewayd.frames.frame import MILLISECOND, SECOND
from gatewayd.gateway.config import Settings
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.gateway.rules.settings import RuleSetting
from gatewayd.telemetry.coverage import compute_coverage, list_coverage_gaps
from gatewayd.telemetry.metrics import collect_gateway_metrics
from gatewayd.telemetry.protocol import CoverageGap

MODEL = build_model(*(build_message(can_id) for can_id in (0x100, 0x101, 0x102)))


def build_payload(time_ns):
    index = time_ns // (10 * MILLISECOND) % 2
    return bytes(8) if time_ns < 1.8 * SECOND else (b"\x50\x60\x70", b"\xa0\xc0\xe0")[index]


@pytest.fixture
def pipeline():
    """Of 650 frames, 50 have an unknown ID and 20 an unseen length."""
    pipeline, end = PipelineAdapter(Settings(), ["can0"], MODEL), 2 * SECOND
    for frame in merge_by_time(
        build_stream(0x100, end, build_payload),
        build_stream(0x101, end),
        build_stream(0x102, end),
        build_stream(0x555, end, period=40 * MILLISECOND),
    ):
        pipeline.process_frame(frame)
    return pipeline


def test_gaps_are_counted_per_id(pipeline):
    channels = pipeline.get_counters().channels
    assert compute_coverage(channels) == round(580 / 650, 4)
    assert list_coverage_gaps(channels) == [
        CoverageGap("555", "unknown-id", 50),
        CoverageGap("100", "unseen-value", 20),
    ]


def test_metric_is_labelled_only_with_ids_of_the_model(pipeline):
    families = {item.name: item for item in collect_gateway_metrics(pipeline.get_counters(), 0)}
    samples = families["gatewayd_uncovered_frames"].samples
    assert {sample.labels["id"]: sample.value for sample in samples} == {"unknown": 50, "100": 20}
    assert families["gatewayd_unknown_ids"].samples[0].value == 1


def test_new_model_restarts_the_counts(pipeline):
    pipeline.set_model(MODEL)
    channels = pipeline.get_counters().channels
    assert (compute_coverage(channels), list_coverage_gaps(channels)) == (None, [])


def test_id_scan_uses_bounded_memory_and_keeps_the_frequent_ids():
    coverage, verdict = Coverage(0), Verdict()
    verdict.assign(SUSPECT, PASS, UNKNOWN_ID, 0.0, 0.0)
    for can_id in range(1, 10 * MAX_UNKNOWN_IDS):
        coverage.count_verdict(can_id, verdict)
        coverage.count_verdict(0, verdict)
        assert len(coverage.unknown_counts) <= MAX_UNKNOWN_IDS
    verdict.level = ATTACK
    coverage.count_verdict(0, verdict)
    assert coverage.unknown_counts[0] == 10 * MAX_UNKNOWN_IDS - 1
    assert coverage.unknown_frame_count == 2 * coverage.unknown_counts[0]


def test_config_digest_covers_the_policy_and_not_the_deployment(tmp_path):
    digest = Settings().compute_digest()
    assert Settings(vehicle="van", state=tmp_path, model=tmp_path).compute_digest() == digest
    variants = [Settings(mode="protect"), Settings(rule=(RuleSetting(action="drop", id=1),))]
    assert len({digest, *(settings.compute_digest() for settings in variants)}) == 3


def test_replay_logs_its_coverage_and_sends_it_in_the_status(
    broker, drive, write_log, model_dir, tmp_path
):
    frames = merge_by_time(drive(2), build_stream(0x555, 2 * SECOND, period=100 * MILLISECOND))
    options = ["--model", model_dir, "--mqtt", broker.url, "--vehicle", "van", "--state", tmp_path]
    with FakeCloud(broker) as cloud:
        result = run_gatewayd("--replay", write_log(frames), *options)
    (line,) = (line for line in map(json.loads, result.stderr.splitlines()) if "covered" in line)
    assert line["gaps"].startswith("555 unknown-id 20")
    status = cloud.statuses[-1]
    assert status["coverage"] == line["covered"] < 1
    assert status["gaps"][0] == {"id": "555", "kind": "unknown-id", "count": 20}
    assert (status["unknown_ids"], len(status["config"])) == (1, 12)
