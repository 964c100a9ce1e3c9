"""The active classifiers: one for CAN, shipped or retrained, and one for each flow model."""

import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from gatewayd.cloud.classify.classifier import IncidentClassifier, load_shipped_classifier
from gatewayd.cloud.store import incidents
from gatewayd.cloud.store.tables import retrained
from gatewayd.common.errors import UserError
from gatewayd.common.logging import log_message
from gatewayd.engine.verdict import DIAGNOSTIC, NEW_CONTROLLER, NEW_SENDER
from gatewayd.flows.classifier import FlowClassifier, load_flow_classifier
from gatewayd.methods.ensemble import UNKNOWN
from gatewayd.telemetry.events import MODEL_MISMATCH_FINDING, Event

# Findings that are their own class, because they state a fact that needs no inference.
CLASS_FINDINGS = (MODEL_MISMATCH_FINDING, DIAGNOSTIC.name, NEW_SENDER.name, NEW_CONTROLLER.name)


class ConstantClassifier:
    """For events that no trained classifier applies to."""

    classes = ("benign",)

    def __init__(self, label: str, probability: float) -> None:
        self._prediction = label, probability

    def classify(self, events: Sequence[Event]) -> list[tuple[str, float]]:
        return [self._prediction] * len(events)

    def explain_event(self, event: Event) -> list[tuple[str, float]]:
        return []


type Classifier = IncidentClassifier | FlowClassifier | ConstantClassifier


class RetrainingResult(NamedTuple):
    correction_count: int
    matches_before: int
    matches_after: int


class ClassifierRegistry:
    def __init__(self, database: sa.Engine, flow_model_directories: Sequence[Path] = ()) -> None:
        self._database = database
        flow_classifiers = map(_load_flow_classifier, flow_model_directories)
        self._flow_classifiers = {classifier.digest: classifier for classifier in flow_classifiers}
        self._unknown_model_classifier = ConstantClassifier(UNKNOWN, 0.0)
        self._finding_classifiers = {name: ConstantClassifier(name, 1.0) for name in CLASS_FINDINGS}
        self._load_can_classifier()

    def get_classifier(self, event: Event) -> Classifier:
        if event.source == "flow":
            return self._flow_classifiers.get(event.encoder, self._unknown_model_classifier)
        return self._finding_classifiers.get(event.finding, self._can_classifier)

    def classify(self, events: Sequence[Event]) -> list[tuple[str, float]]:
        """Returns each event's class and its probability, with one call per classifier."""
        indices_by_classifier = defaultdict(list)
        for index, event in enumerate(events):
            indices_by_classifier[self.get_classifier(event)].append(index)
        predictions: dict[int, tuple[str, float]] = {}
        for classifier, indices in indices_by_classifier.items():
            results = classifier.classify([events[index] for index in indices])
            predictions.update(zip(indices, results, strict=True))
        return [predictions[index] for index in range(len(events))]

    def reload_if_changed(self) -> None:
        """Loads the classifier that `cloud train` has stored since the last call, if any."""
        with self._database.connect() as connection:
            training_time = connection.scalar(sa.select(sa.func.max(retrained.c.trained)))
        if training_time != self._training_time:
            self._load_can_classifier()

    def _load_can_classifier(self) -> None:
        with self._database.connect() as connection:
            rows = connection.execute(retrained.select()).all()
        files = {row.file: row.content for row in rows}
        try:
            self._can_classifier = IncidentClassifier(files) if files else load_shipped_classifier()
        except UserError as error:
            log_message("error", f"{error}; using the shipped classifier until then")
            self._can_classifier = load_shipped_classifier()
        self._training_time = rows[0].trained if rows else None


def retrain_classifier(database: sa.Engine) -> RetrainingResult:
    """Trains with every correction so far, and installs the result."""
    from gatewayd.cloud.classify.training import train_with_corrections

    with database.connect() as connection:
        corrected = incidents.list_corrected(connection, "can")
    events = [incident.event for incident in corrected]
    labels = [incident.label for incident in corrected]

    def count_matches() -> int:
        pairs = zip(ClassifierRegistry(database).classify(events), labels, strict=True)
        return sum(predicted == label for (predicted, _), label in pairs)

    matches_before = count_matches()
    install_classifier(database, train_with_corrections(zip(events, labels, strict=True)).files)
    return RetrainingResult(len(corrected), matches_before, count_matches())


def install_classifier(database: sa.Engine, files: dict[str, bytes]) -> None:
    """Empty `files` restore the shipped classifier."""
    now = time.time()
    with database.begin() as connection:
        connection.execute(retrained.delete())
        for name, content in files.items():
            connection.execute(retrained.insert().values(file=name, trained=now, content=content))


def _load_flow_classifier(directory: Path) -> FlowClassifier:
    if classifier := load_flow_classifier(directory):
        return classifier
    raise UserError(f"{directory} was learned without labelled attacks, so it has no classifier")
