"""Stages 1 to 5 of the pipeline: route, measure, detect, decide and repair."""

from collections.abc import Generator
from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.detectors.suspension import SuspensionDetector
from gatewayd.engine.detectors.unknown_id import UnknownIdDetector
from gatewayd.engine.detectors.wrong_channel import (
    CONTESTED,
    FORWARDED_COPY,
    MOVED,
    WRONG_CHANNEL,
    WrongChannelDetector,
)
from gatewayd.engine.evidence import Evidence
from gatewayd.engine.monitors.channel import ChannelMonitor
from gatewayd.engine.monitors.message import MessageMonitor
from gatewayd.engine.monitors.table import MonitorTable
from gatewayd.engine.policy import decide_verdict
from gatewayd.engine.scoring import Features
from gatewayd.engine.state.channel import ChannelState
from gatewayd.engine.verdict import NO_REASON, Verdict
from gatewayd.frames.frame import ERROR_FLAG, UNTIMED_FLAG, Frame
from gatewayd.model.schema import Model


@final
class Engine:
    """`channels` names each `Frame.channel_index`; a log reader may append to it at any time.

    `table` is for `build_engine_in_steps`; by default it is built here.
    """

    def __init__(
        self, model: Model, channels: list[str], table: MonitorTable | None = None
    ) -> None:
        if table is None:
            table = MonitorTable()
            for _ in table.build_in_steps(model):
                pass
        self.verdict: Final = Verdict()
        self.evidence: Final = Evidence()  # behind `verdict`, and valid as long
        self.notices: list[str] = []  # messages for the user; the caller clears the list
        self.monitors: Final = table.monitors
        self._bus: Final = table.bus
        self._sessions: Final = table.sessions
        self._learned_ids: Final = [message.can_id for message in model.messages]
        self._model_channel_names: list[str] = model.channels
        self._channel_names = channels
        self._channels: Final[list[ChannelMonitor]] = []
        self._channel_states: Final[list[ChannelState]] = []
        self._message_states: Final = [monitor.state for monitor in table.monitors]
        self._suspension: Final = SuspensionDetector(self._message_states)
        self._wrong_channel: Final = WrongChannelDetector(self._channel_states, len(model.channels))

    def evaluate_frame(self, frame: Frame) -> Verdict:
        """The result is valid until the next call."""
        verdict, evidence = self.verdict, self.evidence
        verdict.clear()
        evidence.clear()
        if frame.can_id & ERROR_FLAG:
            return verdict
        now = self._bus.advance_time(frame.timestamp_ns)
        channel = self._get_channel(frame.channel_index)
        monitor_index = channel.find_monitor_index(frame.can_id)
        if monitor_index >= 0:
            monitor = self.monitors[monitor_index]
            self._detect_on_known_id(monitor, channel, frame, now)
            if evidence.reason is not NO_REASON:
                monitor.policy.decide_verdict(frame, evidence, verdict)
        else:
            channel.unknown_ids.evaluate_frame(frame, now, evidence)
            if evidence.reason is not NO_REASON:
                decide_verdict(evidence, verdict)
        if not channel.state.is_matched() and now >= channel.next_match_time:
            is_timed = not frame.flags & UNTIMED_FLAG
            if notice := channel.match_traffic(now, is_timed, self._model_channel_names):
                self.notices.append(notice)
        return verdict

    def find_features(self, frame: Frame) -> Features | None:
        """Call after `evaluate_frame(frame)`. Returns None if `frame` was not measured."""
        monitor_index = self._get_channel(frame.channel_index).find_monitor_index(frame.can_id)
        if monitor_index < 0:
            return None
        features = self.monitors[monitor_index].features
        return features if features.frame is frame else None

    def tick(self, now: i64) -> list[tuple[Frame, Verdict]]:
        """Call about every 100 ms. Returns the last frame of each suspended ID, with a verdict."""
        bus = self._bus
        suspended = self._suspension.find_suspended_ids(now + bus.time_offset, bus.latest_time)
        results: list[tuple[Frame, Verdict]] = []
        for frame, evidence in suspended:
            is_matched = self._channel_states[frame.channel_index].is_matched()
            if is_matched and not frame.flags & UNTIMED_FLAG:
                verdict = Verdict()
                decide_verdict(evidence, verdict)
                results.append((frame, verdict))
        return results

    def report_frame_loss(self, now: i64) -> None:
        """Relaxes the checks briefly after the gateway itself lost or delayed frames.

        This applies to all channels, because a signal's references may be on another one.
        """
        self._bus.record_discontinuity(now + self._bus.time_offset)
        self._suspension.restart(now + self._bus.time_offset)

    def get_mismatches(self) -> dict[int, str]:
        """Returns a description for each index of a channel that does not match the model."""
        return {
            index: channel.mismatch_description
            for index, channel in enumerate(self._channels)
            if channel.state.is_mismatched()
        }

    def is_matched(self, channel_index: i64) -> bool:
        """Whether the channel's learned checks are on."""
        states = self._channel_states
        return channel_index < len(states) and states[channel_index].is_matched()

    def enable_checks(self, channel_index: i64) -> None:
        """Enables a channel's learned checks without waiting for its traffic to match."""
        self._get_channel(channel_index).enable_checks()

    def close(self) -> None:
        """Breaks the reference cycles between signals, so that no garbage collection is needed."""
        for monitor in self.monitors:
            for signal in monitor.signals:
                signal.disconnect_references()

    def _detect_on_known_id(
        self, monitor: MessageMonitor, channel: ChannelMonitor, frame: Frame, now: i64
    ) -> None:
        is_crossing = monitor.state.channel_index != frame.channel_index
        if is_crossing and not self._admit_crossing(monitor, channel, frame, now):
            return
        if channel.state.is_matched():
            self.verdict.score = monitor.evaluate_frame(frame, now, self.evidence)
            return
        # Until the model is known to match, only the limits for any ID apply.
        monitor.observe_frame(frame, now)
        if not frame.flags & UNTIMED_FLAG:
            channel.unknown_ids.check_rate(frame, now, self.evidence)

    def _admit_crossing(
        self, monitor: MessageMonitor, channel: ChannelMonitor, frame: Frame, now: i64
    ) -> bool:
        """Returns whether `monitor` should see a frame from another channel than its ID's."""
        result = self._wrong_channel.evaluate_frame(monitor.state, frame, now, self.evidence)
        if result == FORWARDED_COPY:
            channel.unknown_ids.check_rate(frame, now, self.evidence)
            return False
        if result == MOVED:
            monitor.state.move_to_channel(frame.channel_index)
        elif result == CONTESTED:
            monitor.injection.gate.force_open()
        return result != WRONG_CHANNEL

    def _get_channel(self, index: i64) -> ChannelMonitor:
        while index >= len(self._channels):
            self._add_channel()
        return self._channels[index]

    def _add_channel(self) -> None:
        names, model_names = self._channel_names, self._model_channel_names
        index = len(self._channels)
        name = names[index] if index < len(names) else f"side {index}"
        model_index = _find_model_channel(index, name, names, model_names)
        if len(model_names) > 1:
            is_mapped = model_index >= 0
            role = f"the model's {model_names[model_index]}" if is_mapped else "not in the model"
            self.notices.append(f"{name} is {role}")
        state = ChannelState(model_index)
        unknown_ids = UnknownIdDetector(self._bus, self._sessions, self._learned_ids)
        self._channel_states.append(state)
        self._channels.append(ChannelMonitor(index, name, state, self._message_states, unknown_ids))


def build_engine_in_steps(model: Model, channels: list[str]) -> Generator[None, None, Engine]:
    """Yields between steps of about half a millisecond, and returns the engine.

    Compiled code holds the GIL, so a loader thread sleeps at each yield to let frames through.
    """
    table = MonitorTable()
    yield from table.build_in_steps(model)
    return Engine(model, channels, table)


def _find_model_channel(index: int, name: str, names: list[str], model_names: list[str]) -> int:
    """Matches by name, else by order; -1 if none is left. A single model channel serves all."""
    if len(model_names) == 1:
        return 0
    if name in model_names:
        return model_names.index(name)
    unclaimed = [i for i, model_name in enumerate(model_names) if model_name not in names]
    position = sum(earlier not in model_names for earlier in names[:index])
    return unclaimed[position] if position < len(unclaimed) else -1
