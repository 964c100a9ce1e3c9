"""The pipeline without the gateway: policy changes, error handling and model mismatch."""

import pytest
from support.builders import PERIOD, build_message, build_model, build_stream

from gatewayd.engine.monitors.channel import MISMATCH_TIMEOUT_NS
from gatewayd.engine.pipeline import Pipeline
from gatewayd.engine.policy import GatewayPolicy
from gatewayd.engine.rules.table import RuleTable
from gatewayd.engine.verdict import NO_REASON
from gatewayd.frames.frame import ERROR_FLAG, EXTENDED_FLAG, MILLISECOND, SECOND, make_frame

KNOWN_ID, FOREIGN_ID = EXTENDED_FLAG | 0x18FE_F100, 0x300
MODEL = build_model(build_message(KNOWN_ID))


def build_policy(blocks_diagnostics=True):
    return GatewayPolicy(True, False, "", RuleTable([]), blocks_diagnostics, set())


def run_pipeline(can_id, trusted=True):
    """Returns the pipeline, and the description in each model mismatch report."""
    reports = []
    pipeline = Pipeline(build_policy(), ["can0"], None, reports.extend)
    pipeline.set_model(MODEL, trusted)
    for frame in build_stream(can_id, MISMATCH_TIMEOUT_NS + SECOND):
        assert pipeline.process_frame(frame) is frame
    descriptions = [incident.mismatch_description for _, incident in reports]
    return pipeline, [description for description in descriptions if description]


def test_foreign_traffic_opens_one_model_mismatch_incident():
    pipeline, [description] = run_pipeline(FOREIGN_ID)
    assert description.startswith("can0 does not match the model")
    assert pipeline.get_mismatches() == {0: description}


@pytest.mark.parametrize(("can_id", "trusted"), [(KNOWN_ID, True), (FOREIGN_ID, False)])
def test_matching_traffic_or_an_untrusted_model_is_no_mismatch(can_id, trusted):
    pipeline, descriptions = run_pipeline(can_id, trusted)
    assert (descriptions, pipeline.get_mismatches()) == ([], {})


def test_new_policy_applies_to_the_next_frame():
    pipeline = Pipeline(build_policy(), ["can0"], MODEL, [].extend)
    reset_request = make_frame(0, 0x7E0, b"\x02\x11\x01")
    assert pipeline.process_frame(reset_request) is None
    pipeline.set_policy(build_policy(blocks_diagnostics=False))
    assert pipeline.process_frame(reset_request) is reset_request


def test_error_frame_is_counted_and_not_forwarded():
    pipeline = Pipeline(build_policy(), ["can0"], MODEL, [].extend)
    assert pipeline.process_frame(make_frame(0, ERROR_FLAG | 4, bytes(8))) is None
    assert pipeline.verdict.reason is NO_REASON
    assert pipeline.get_statistics(0).error_frame_count == 1


def test_failure_during_a_tick_is_counted_and_reported_once():
    def raise_error(reports):
        raise OSError("disk full")

    pipeline = Pipeline(build_policy(), ["can0"], MODEL, raise_error)
    pipeline.process_frame(make_frame(0, 0x7E0, b"\x02\x11\x01"))
    pipeline.tick(PERIOD)
    pipeline.tick(100 * SECOND)
    [notice] = pipeline.take_notices()
    assert "disk full" in notice
    assert pipeline.failure_count == 2


@pytest.mark.parametrize("is_loss_reported", [False, True])
def test_reported_frame_loss_excuses_a_burst_of_delayed_frames(is_loss_reported):
    pipeline = Pipeline(build_policy(), ["can0"], MODEL, [].extend)
    for timestamp_ns in range(SECOND, 2 * SECOND, 4 * MILLISECOND):
        pipeline.process_frame(make_frame(timestamp_ns, KNOWN_ID, bytes(8)))
    if is_loss_reported:
        pipeline.report_frame_loss(2 * SECOND)
    burst = [make_frame(2 * SECOND, 0x10, bytes(8))] * 10
    assert all(pipeline.process_frame(frame) for frame in burst) == is_loss_reported


@pytest.mark.parametrize("has_budget", [True, False])
def test_unknown_id_opens_an_incident_only_without_the_alarm_budget(has_budget):
    reports = []
    pipeline = Pipeline(build_policy(), ["can0"], MODEL, reports.extend)
    if not has_budget:
        pipeline.disable_alarm_budget()
    for frame in build_stream(FOREIGN_ID, SECOND):
        pipeline.process_frame(frame)
    assert bool(reports) != has_budget
