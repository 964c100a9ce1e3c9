"""Replays a log as a stream, and collects the data for its report."""

from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gatewayd.evaluation.outcomes import (
    PASSED_OK,
    Outcomes,
    collect_outcomes,
    create_protect_pipeline,
)
from gatewayd.evaluation.report.signal_plot import FrameSample, SignalPlot, plot_signal
from gatewayd.evaluation.report.timeline import Timeline
from gatewayd.frames.frame import SECOND, Frame
from gatewayd.gateway.can_ids import parse_can_id
from gatewayd.gateway.config import Settings
from gatewayd.gateway.replay.policy import DEFAULT_POLICY
from gatewayd.methods.nn.arrays import Integers
from gatewayd.model.schema import Model
from gatewayd.sim.traffic_profile import is_clock_jump
from gatewayd.telemetry.event_builder import SIGNAL_REASONS
from gatewayd.telemetry.events import Event

# Both limits apply per severity, and keep the page quick to load.
MAX_LISTED_INCIDENTS = 1000
MAX_PLOTS = 200
PLOT_CONTEXT_SECONDS = 1.5  # shown before and after an incident
MAX_PLOTTED_SECONDS = 6.0  # of the incident itself
MAX_BUFFERED_FRAMES = 200_000  # covers a plot's time span, even on a flooded bus
MAX_BUFFERED_CHUNKS = 500  # a log with frequent clock jumps splits into tiny chunks


@dataclass
class ListedIncident:
    event: Event  # the latest event, which supersedes the earlier ones
    start_seconds: float  # into the log
    plot: SignalPlot | None = None


class _Chunk(NamedTuple):
    """Consecutive frames without a clock jump."""

    frames: list[Frame]
    elapsed_ns: Integers
    outcomes: Outcomes


class ReportCollector:
    def __init__(
        self, model: Model, channels: list[str], policy: Settings = DEFAULT_POLICY
    ) -> None:
        self.pipeline = create_protect_pipeline(model, channels, policy)
        self.timeline = Timeline({message.can_id: message.name for message in model.messages})
        self.incidents: dict[str, ListedIncident] = {}
        self.incident_counts = {"attack": 0, "suspect": 0}  # includes unlisted incidents
        self.elapsed_seconds = 0.0  # monotonic, without clock jumps
        self._model = model
        self._origin_ns = 0  # the start of the log, on the clock in use since the last jump
        self._chunks: deque[_Chunk] = deque(maxlen=MAX_BUFFERED_CHUNKS)
        self._pending_plots: list[ListedIncident] = []
        self._plot_counts = dict.fromkeys(self.incident_counts, 0)

    def add_frames(self, frames: list[Frame]) -> None:
        timestamps = np.array([frame.timestamp_ns for frame in frames])
        jump_indices = np.flatnonzero(is_clock_jump(np.diff(timestamps))) + 1
        for start, end in pairwise([0, *jump_indices, len(frames)]):
            self._add_chunk(frames[start:end], timestamps[start:end])

    def finish(self) -> None:
        self.pipeline.finish()
        self._update_incidents()
        self._plot_incidents(started_before=float("inf"))

    def _add_chunk(self, frames: list[Frame], timestamps: Integers) -> None:
        offset_ns = round(self.elapsed_seconds * SECOND)
        chunks = self._chunks
        if not chunks or is_clock_jump(timestamps[0] - chunks[-1].frames[-1].timestamp_ns):
            self._origin_ns = frames[0].timestamp_ns - offset_ns
        elapsed_ns = np.maximum.accumulate((timestamps - self._origin_ns).clip(offset_ns))
        self.elapsed_seconds = int(elapsed_ns[-1]) / SECOND
        outcomes = collect_outcomes(self.pipeline, frames)
        self.timeline.add_frames(frames, elapsed_ns, outcomes)
        chunks.append(_Chunk(frames, elapsed_ns, outcomes))
        self._update_incidents()
        self._plot_incidents(self.elapsed_seconds - MAX_PLOTTED_SECONDS - PLOT_CONTEXT_SECONDS)
        while sum(len(chunk.frames) for chunk in chunks) - len(frames) > MAX_BUFFERED_FRAMES:
            chunks.popleft()

    def _update_incidents(self) -> None:
        for event in self.pipeline.take_events():
            if event.incident in self.incidents:
                self._update_incident(self.incidents[event.incident], event)
            elif self.incident_counts[event.severity] < MAX_LISTED_INCIDENTS:
                start = min(max(event.began - self._origin_ns / SECOND, 0), self.elapsed_seconds)
                self.incidents[event.incident] = incident = ListedIncident(event, start)
                self._pending_plots.append(incident)
            self.incident_counts[event.severity] += event.phase == "end"

    def _update_incident(self, incident: ListedIncident, event: Event) -> None:
        """A plot of what the heading no longer names is redrawn, if its frames are buffered."""
        previous, incident.event = incident.event, event
        if incident.plot is not None and _get_plot_subject(previous) != _get_plot_subject(event):
            incident.plot = None
            self._pending_plots.append(incident)

    def _plot_incidents(self, started_before: float) -> None:
        pending, self._pending_plots = self._pending_plots, []
        for incident in pending:
            severity = incident.event.severity
            if incident.start_seconds >= started_before:
                self._pending_plots.append(incident)
            elif incident.event.count and self._plot_counts[severity] < MAX_PLOTS:
                incident.plot = self._plot_incident(incident)
                self._plot_counts[severity] += incident.plot is not None

    def _plot_incident(self, incident: ListedIncident) -> SignalPlot | None:
        event = incident.event
        can_id, label = _get_plot_subject(event)
        duration = event.duration if event.phase == "end" else MAX_PLOTTED_SECONDS
        start = incident.start_seconds - PLOT_CONTEXT_SECONDS
        end = incident.start_seconds + min(duration, MAX_PLOTTED_SECONDS) + PLOT_CONTEXT_SECONDS
        bounds_ns = [int(start * SECOND), int(end * SECOND)]
        samples = [
            FrameSample(
                int(elapsed_ns[index]) / SECOND, frames[index], outcomes.get(index, PASSED_OK)
            )
            for frames, elapsed_ns, outcomes in self._chunks
            for index in range(*np.searchsorted(elapsed_ns, bounds_ns))
            if frames[index].can_id == can_id
        ]
        return plot_signal(self._model, can_id, label, samples)


def _get_plot_subject(event: Event) -> tuple[int, str]:
    """Returns the ID in the event's summary, and the label of its signal ("" if it has none)."""
    evidence, series = event.evidence[0], event.series
    if any(evidence.reason == reason.name for reason in SIGNAL_REASONS):
        return parse_can_id(evidence.id), evidence.subject
    return parse_can_id(evidence.id), series.signal if series and series.id == evidence.id else ""
