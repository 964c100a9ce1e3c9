"""Learns, stores and evaluates models."""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from gatewayd.api.arguments import PathLike, to_list, to_policy
from gatewayd.api.logs import to_log
from gatewayd.evaluation.readiness import Evaluation, EvaluationOptions, evaluate_readiness
from gatewayd.evaluation.requirements import MIN_HELD_OUT_MINUTES
from gatewayd.gateway.replay.in_memory import Log
from gatewayd.gateway.replay.user_detectors import DetectorFactory, load_detectors
from gatewayd.learning.learn import learn_model
from gatewayd.learning.recording import InMemoryRecording
from gatewayd.logs.options import DEFAULT_READ_OPTIONS, ReadOptions
from gatewayd.model import history, storage
from gatewayd.model.schema import Model

type Logs = Log | PathLike | Iterable[Log | PathLike]


def load_model(directory: PathLike) -> Model:
    """Loads a model that `gatewayd learn` wrote. Raises UserError if it is missing or corrupt."""
    return storage.load_model(Path(directory))


def save_model(model: Model, directory: PathLike) -> None:
    """Keeps the model that it replaces, as `gatewayd learn` does."""
    history.replace_model(model, Path(directory))


def learn(
    logs: Logs,
    *,
    dbc: PathLike | Iterable[PathLike] = (),
    trust: bool = False,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> Model:
    """Learns a vehicle from clean `logs`. Frames labelled as attacks are left out."""
    dbcs = []
    if dbc_paths := to_list(dbc):
        from gatewayd.learning.dbc.loader import load_dbc

        dbcs = [load_dbc(Path(path)) for path in dbc_paths]
    loaded_logs = (to_log(log, options) for log in to_list(logs))
    recordings = (InMemoryRecording(log.name, log.channels, log.frames) for log in loaded_logs)
    model = learn_model(recordings, dbcs=dbcs, is_trusted=trust)
    model.provenance.date = datetime.now(UTC).date().isoformat()
    return model


def evaluate(
    logs: Logs,
    model: Model | None = None,
    *,
    detectors: Iterable[str | DetectorFactory] = (),
    config: PathLike | None = None,
    seed: int = 0,
    min_minutes: float = MIN_HELD_OUT_MINUTES,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> Evaluation:
    """Returns what `gatewayd evaluate --json` prints."""
    sources = [log if isinstance(log, Log) else Path(log) for log in to_list(logs)]
    factories = load_detectors(to_list(detectors))
    evaluation_options = EvaluationOptions(seed, min_minutes, to_policy(config), factories, options)
    return evaluate_readiness(sources, model, evaluation_options)[0]
