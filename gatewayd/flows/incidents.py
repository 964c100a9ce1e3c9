"""Groups anomalous flows into incidents, so that a flood produces only a few events.

The cloud classifies an incident by one representative flow, so flows are grouped by class where
the classifier is confident, and otherwise by the feature with the largest reconstruction error.
The number of open incidents is therefore bounded for any input.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gatewayd.flows.model import FlowModel
from gatewayd.flows.table import DESTINATION_KEYS, Table, find_columns
from gatewayd.methods.ensemble import CONFIDENCE_THRESHOLD
from gatewayd.methods.nn.arrays import Floats, Indices
from gatewayd.methods.nn.runtime import OnnxSession
from gatewayd.telemetry.events import (
    MAX_NAME_LENGTH,
    SCHEMA_VERSION,
    Event,
    Evidence,
    Phase,
    Target,
    format_event_id,
    generate_incident_id,
    round_significant,
)

FINDING = "unusual-flow"
IDLE_TIMEOUT_SECONDS = 120  # CICFlowMeter's flow timeout, the longest export delay
MIN_UPDATE_SECONDS, MAX_UPDATE_SECONDS = 10, 600
MAX_TRACKED_TARGETS, MAX_REPORTED_TARGETS = 64, 5
MAX_REPORTED_FEATURES = 5


@dataclass
class FlowIncident:
    start_time: float
    last_flow_time: float
    next_update_time: float
    centroid: Floats  # the mean of its flows' latent vectors
    representative: tuple[Floats, float, Floats]  # latent, loss, errors nearest the centroid
    incident_id: str = field(default_factory=generate_incident_id)
    flow_count: int = 0
    reported_flow_count: int = 0  # at the last event
    event_count: int = 0
    targets: Counter[str] = field(default_factory=Counter)

    def add_flows(self, latent: Floats, losses: Floats, errors: Floats, now: float) -> None:
        self.last_flow_time = now
        self.flow_count += len(latent)
        self.centroid = self.centroid + (latent - self.centroid).sum(axis=0) / self.flow_count
        # The centroid may resemble no real flow, and the classifier was trained on real ones.
        distances = np.square(latent - self.centroid).sum(axis=1)
        row = distances.argmin()
        if distances[row] < np.square(self.representative[0] - self.centroid).sum():
            self.representative = latent[row], float(losses[row]), errors[row]


class FlowIncidentTracker:
    """Reads no clock: callers pass `now`, in Unix seconds."""

    def __init__(self, model: FlowModel) -> None:
        self.incident_count = 0
        self._model = model
        self._digest = model.digest
        self._feature_names = model.features.names
        self._autoencoder = OnnxSession(model.autoencoder)
        self._classifier = OnnxSession(model.classifier) if model.classes else None
        self._open_incidents: dict[int, FlowIncident] = {}

    def evaluate_flows(self, flows: Table, now: float) -> np.typing.NDArray[np.bool_]:
        """Returns the mask of anomalous flows, and adds them to their incidents."""
        latent, losses, errors = self._autoencoder.run(self._model.features.encode_table(flows))
        losses = losses[:, 0]
        is_anomalous = ~(losses <= self._model.threshold)
        rows = np.flatnonzero(is_anomalous)
        keys = self._get_group_keys(latent[rows], losses[rows], errors[rows])
        destinations = [flows[name] for name in find_columns(flows, DESTINATION_KEYS)]
        for key in np.unique(keys).tolist():
            group = rows[keys == key]
            if key not in self._open_incidents:
                representative = latent[group[0]], float(losses[group[0]]), errors[group[0]]
                self._open_incidents[key] = FlowIncident(
                    now, now, now, representative[0], representative
                )
                self.incident_count += 1
            incident = self._open_incidents[key]
            incident.add_flows(latent[group], losses[group], errors[group], now)
            if destinations:
                incident.targets.update(destinations[0][group].tolist())
                incident.targets = Counter(dict(incident.targets.most_common(MAX_TRACKED_TARGETS)))
        return is_anomalous

    def take_events(self, now: float, *, close_all: bool = False) -> Iterator[Event]:
        """Yields a start event, updates with exponential backoff, and an end once idle."""
        for key, incident in list(self._open_incidents.items()):
            if not incident.event_count or (
                now >= incident.next_update_time
                and incident.flow_count > incident.reported_flow_count
            ):
                yield self._build_event(
                    incident, "update" if incident.event_count else "start", now
                )
            if close_all or now - incident.last_flow_time > IDLE_TIMEOUT_SECONDS:
                yield self._build_event(self._open_incidents.pop(key), "end", now)

    def _get_group_keys(self, latent: Floats, losses: Floats, errors: Floats) -> Indices:
        by_feature: Indices = np.abs(errors).argmax(axis=1)
        if self._classifier is None:
            return by_feature
        (probabilities,) = self._classifier.run(np.column_stack([latent, losses]))
        by_class = len(self._feature_names) + probabilities.argmax(axis=1)
        return np.where(probabilities.max(axis=1) > CONFIDENCE_THRESHOLD, by_class, by_feature)

    def _build_event(self, incident: FlowIncident, phase: Phase, now: float) -> Event:
        latent, loss, errors = incident.representative
        loss_fractions = np.square(errors) / np.vecdot(errors, errors)
        features = {
            _sanitise_text(self._feature_names[feature]): round_significant(loss_fractions[feature])
            for feature in np.argsort(-loss_fractions)[:MAX_REPORTED_FEATURES]
        }
        targets = [
            Target(_sanitise_text(address.strip()), count)
            for address, count in incident.targets.most_common(MAX_REPORTED_TARGETS)
        ]
        threshold = self._model.threshold
        error_ratio = math.exp(loss - threshold)
        text = f"a representative flow's reconstruction error is {error_ratio:,.1f} times the limit"
        destination_text = (
            f" to {targets[0].id}{' and others' * (len(targets) > 1)}" if targets else ""
        )
        top_feature = next(iter(features))
        event = Event(
            version=SCHEMA_VERSION,
            id=format_event_id(incident.incident_id, incident.event_count),
            incident=incident.incident_id,
            sequence=incident.event_count,
            phase=phase,
            source="flow",
            time=round(now, 3),
            began=round(incident.start_time, 3),
            duration=round(max(incident.last_flow_time - incident.start_time, 0), 3),
            severity="suspect",  # an anomaly alone does not confirm an attack
            finding=FINDING,
            summary=(
                f"{incident.flow_count:,} flow(s){destination_text}, "
                f"most anomalous in {top_feature}"
            ),
            mode="shadow",
            action="pass",
            count=incident.flow_count,
            target_count=len(incident.targets),
            targets=targets,
            evidence=[
                Evidence(
                    FINDING,
                    incident.flow_count,
                    text,
                    expected=round_significant(threshold),
                    observed=round_significant(loss),
                )
            ],
            features=features,
            encoder=self._digest,
            latent=[round_significant(value) for value in latent.tolist()],
            loss=round_significant(loss),
        )
        incident.event_count += 1
        incident.reported_flow_count = incident.flow_count
        age = now - incident.start_time
        incident.next_update_time = now + min(max(age, MIN_UPDATE_SECONDS), MAX_UPDATE_SECONDS)
        return event


def _sanitise_text(text: str) -> str:
    """Truncates `text` to the schema's limit and removes control characters."""
    return "".join(filter(str.isprintable, text[:MAX_NAME_LENGTH]))
