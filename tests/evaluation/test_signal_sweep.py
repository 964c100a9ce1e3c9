"""The sweep stops offsets above each signal's stated limit, and passes those below it."""

from support.builders import ONSET
from support.reference_signals import build_frames, build_vehicle_model

from gatewayd.common.progress import ignore_progress
from gatewayd.evaluation.signal_sweep import sweep_signals
from gatewayd.evaluation.trials import Subject, TrialRunner
from gatewayd.frames.frame import SECOND
from gatewayd.sim.traffic_profile import TrafficProfile


def test_only_offsets_above_the_limit_are_stopped():
    subject = Subject(build_vehicle_model(target={"max_change": 100.0}))
    runner = TrialRunner(["can0"], TrafficProfile(build_frames(end=ONSET + 5 * SECOND)))
    rows = sweep_signals(subject, [runner], 0, ignore_progress)
    assert [(row.signals, row.stopped) for row in rows] == [
        (1, row.times_limit > 1) for row in rows
    ]
    assert len(rows) == 6
