"""Filters a file or a stream of flows, and reports the anomalies as incidents."""

import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from gatewayd.flows.incidents import FlowIncidentTracker
from gatewayd.flows.model import FlowModel
from gatewayd.flows.reader import FlowReader, NoFlowsError
from gatewayd.flows.table import DESTINATION_KEYS, LABEL_KEYS, pop_labels
from gatewayd.telemetry.reporter.base import Reporter


@dataclass(frozen=True)
class WatchSummary:
    flows: int
    anomalies: int
    incidents: int
    labels: dict[str, tuple[int, int]]  # flow and anomaly counts; labels never affect a verdict
    notes: list[str]


def open_flows(path: Path, model: FlowModel) -> FlowReader:
    return FlowReader(path, model.features.column_is_text, (*DESTINATION_KEYS, *LABEL_KEYS))


def watch_flows(reader: FlowReader, model: FlowModel, reporter: Reporter) -> WatchSummary:
    """Runs to the end of the input. A stop signal is a normal end only for a pipe."""
    tracker = FlowIncidentTracker(model)
    flow_counts: Counter[str] = Counter()
    anomaly_counts: Counter[str] = Counter()
    try:
        for flows in reader:
            if flows:
                labels = pop_labels(flows)
                is_anomalous = tracker.evaluate_flows(flows, time.time())
                flow_counts.update(labels.tolist())
                anomaly_counts.update(labels[is_anomalous].tolist())
            for event in tracker.take_events(time.time()):
                reporter.report_event(event)
            reporter.poll()
    except KeyboardInterrupt, NoFlowsError:
        if not (reader.source.is_pipe and reader.source.is_stopped):
            raise
    finally:
        for event in tracker.take_events(time.time(), close_all=True):
            reporter.report_event(event)
    counts_by_label = {
        label: (count, anomaly_counts[label]) for label, count in sorted(flow_counts.items())
    }
    return WatchSummary(
        flow_counts.total(),
        anomaly_counts.total(),
        tracker.incident_count,
        counts_by_label,
        reader.warnings,
    )
