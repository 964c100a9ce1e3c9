"""Runs the gateway's repair on frames that are known to be forged, independent of detection."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gatewayd.engine.engine import Engine
from gatewayd.engine.repair import FrameRepairer
from gatewayd.engine.state.predictor import SignalPredictor
from gatewayd.frames.frame import Frame
from gatewayd.lab.masquerades import MasqueradeEpisode
from gatewayd.model.schema import Model, RepairNetwork


@dataclass
class RecordingRepairer:
    """Wraps a repair network and records its inputs, for SHAP and LIME."""

    network: RepairNetwork
    onnx: bytes
    inputs: list[Sequence[float]] = field(default_factory=list)

    def __call__(self, changes: Sequence[float], /) -> list[float]:
        self.inputs.append(changes)
        return self.network(changes)


def repair_episodes(
    model: Model,
    networks: dict[int, RepairNetwork],
    frames: list[Frame],
    episodes: list[MasqueradeEpisode],
) -> list[Frame]:
    """Returns a repair for each target frame. Without `networks`, every signal is held."""
    tracker = _SignalTracker(model, networks)
    generators_by_index: dict[int, list[tuple[int, Iterator[Frame]]]] = defaultdict(list)
    for episode_index, episode in enumerate(episodes):
        generator = tracker.generate_repairs(frames, episode)
        for index in (episode.trusted_index, *episode.target_indices):
            generators_by_index[index].append((episode_index, generator))
    results: list[list[Frame]] = [[] for _ in episodes]
    for index, frame in enumerate(frames):
        tracker.record_frame(frame)
        for episode_index, generator in generators_by_index.get(index, ()):
            results[episode_index].append(next(generator))
    return [frame for _trusted_frame, *repairs in results for frame in repairs]


class _SignalTracker:
    """Tracks every signal's latest genuine value.

    This cannot leak an original payload: a network's inputs are all signals of other IDs.
    """

    def __init__(self, model: Model, networks: dict[int, RepairNetwork]) -> None:
        self._model, self._networks = model, networks
        self._index_by_id = {message.can_id: index for index, message in enumerate(model.messages)}
        monitors = Engine(model, []).monitors
        self._payload_models = [monitor.payload_model for monitor in monitors]
        self._signals = [signal for monitor in monitors for signal in monitor.signals]

    def record_frame(self, frame: Frame) -> None:
        if (message_index := self._index_by_id.get(frame.can_id)) is not None:
            payload_model = self._payload_models[message_index]
            if (page_index := payload_model.find_page_index(frame)) >= 0:
                payload_model.pages[page_index].record_frame(frame, frame.timestamp_ns)

    def generate_repairs(self, frames: list[Frame], episode: MasqueradeEpisode) -> Iterator[Frame]:
        """Yields the trusted frame, then each repair. Advance it after recording each of them."""
        trusted = frames[episode.trusted_index]
        message_index = self._index_by_id.get(trusted.can_id)
        if (
            message_index is None
            or trusted.length != self._model.messages[message_index].max_length
        ):
            yield from [trusted] * (1 + len(episode.target_indices))
            return
        predictor, outputs = SignalPredictor(), []
        repairer = FrameRepairer(self._payload_models[message_index], [], predictor)
        spec = self._model.messages[message_index].repair
        if spec and message_index in self._networks:
            inputs = [self._signals[index] for index in spec.inputs]
            outputs = [self._signals[index] for index in spec.outputs]
            predictor.connect_network(self._networks[message_index], inputs, outputs)
        # In a multiplexed message, only the signals on the trusted frame's page are written.
        outputs = [signal for signal in outputs if signal.page.last_frame is trusted]
        predictor.set_anchor(trusted.timestamp_ns)
        repairer.record_forwarded_frame(trusted, False)
        yield trusted
        for index in episode.target_indices:
            predictor.update_prediction(frames[index].timestamp_ns)
            repaired = frames[index].with_payload_of(trusted)
            for signal in outputs:
                value = predictor.get_expected_value(signal, signal.get_unwrapped_value(trusted))
                repaired = signal.write_value(repaired, value)
            yield repairer.finalize_frame(repaired)
