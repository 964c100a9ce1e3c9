"""Repair predictions computed between frames."""

from gatewayd.gateway.bus.kernel_frame import pack_frame
from gatewayd.gateway.config import Settings
from gatewayd.gateway.live.prediction_prefetcher import PredictionPrefetcher
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.model.repair_network import OnnxRepairNetwork
from gatewayd.sim.attacks import Attack, apply_attacks


def test_prefetching_runs_inference_early_and_changes_no_repair(
    drive, model, repairable_id, monkeypatch
):
    frames = apply_attacks(
        drive(3), [Attack("garble", start=2, seconds=0.5, can_id=repairable_id)]
    ).frames
    baseline, prefetching = (
        PipelineAdapter(Settings(mode="protect"), ["can0"], model) for _ in range(2)
    )
    expected = [pack_frame(baseline.process_frame(frame)) for frame in frames]
    inferences, infer = [], OnnxRepairNetwork.__call__
    monkeypatch.setattr(
        OnnxRepairNetwork, "__call__", lambda *arguments: inferences.append(1) or infer(*arguments)
    )
    prefetcher = PredictionPrefetcher(model, prefetching.engine)
    for frame, message in zip(frames, expected, strict=True):
        before = len(inferences)
        assert (pack_frame(prefetching.process_frame(frame)), len(inferences)) == (message, before)
        prefetcher.prefetch(frame.can_id, frame.timestamp_ns)
    assert inferences
    assert expected != [pack_frame(frame) for frame in frames]
