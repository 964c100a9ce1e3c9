"""User-written detectors. They run after the engine, on copies, so they cannot change a verdict."""

import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import numpy as np

from gatewayd.common.errors import UserError
from gatewayd.engine.verdict import LEVEL_NAMES
from gatewayd.frames.frame import Frame
from gatewayd.gateway.replay.columns import Columns
from gatewayd.model.schema import Model

BUILT_IN_NAME = "gatewayd"


class Observation(NamedTuple):
    """A frame and its features, which are NaN if it has none. It carries no label."""

    time: float
    channel: str
    id: int
    is_extended: bool
    is_remote: bool
    earliness: float
    surplus: float
    payload: float
    structure: float
    step: float
    score: float
    data: bytes


@dataclass(frozen=True, slots=True)
class Evidence:
    verdict: Literal["ok", "suspect", "attack"]
    reason: str = ""
    score: float = 0.0  # ranks the frames of one verdict, for the ROC curve

    def __post_init__(self) -> None:
        if self.verdict not in LEVEL_NAMES:
            raise ValueError(f"verdict is {self.verdict!r}; expected ok, suspect or attack")


class Detector(Protocol):
    def evaluate_frame(self, frame: Observation, /) -> Evidence | None:
        """Receives each frame except error frames, in order. None means `ok`."""


type DetectorFactory = Callable[[Model], Detector]
"""Usually the detector's class. It is called once for each log or attack trial."""
type DetectorFactories = dict[str, DetectorFactory]


def load_detectors(references: Iterable[str | DetectorFactory]) -> DetectorFactories:
    """A string is `FILE.py:NAME` or `MODULE:NAME`. Returns the factories by name."""
    factories: DetectorFactories = {}
    for reference in references:
        factory = _import_factory(reference) if isinstance(reference, str) else reference
        if not callable(factory):
            raise UserError(f"detector {reference} is not callable; pass its class")
        name = getattr(factory, "__name__", "")
        name = name if name.isidentifier() else "detector"
        if name in factories or name == BUILT_IN_NAME:
            raise UserError(f"two detectors have the name {name}; rename one")
        factories[name] = factory
    return factories


def list_detector_files(references: Iterable[str]) -> list[Path]:
    sources = (reference.rpartition(":")[0] for reference in references)
    return [Path(source) for source in sources if source.endswith(".py")]


class DetectorRunner:
    """Holds the detectors' state for one log."""

    def __init__(self, factories: DetectorFactories, model: Model) -> None:
        self._detectors: dict[str, Detector] = {}
        for name, factory in factories.items():
            try:
                self._detectors[name] = factory(model)
            except Exception as error:
                raise UserError(f"{name}(model) failed: {_describe_error(error)}") from error

    def evaluate_frames(self, frames: list[Frame], columns: Columns) -> Columns:
        """Returns the columns `NAME_verdict`, `NAME_score` and `NAME_reason` of each detector."""
        if not self._detectors:
            return {}
        indices = np.flatnonzero(~columns["is_error"])
        fields = [columns[name][indices].tolist() for name in Observation._fields[:-1]]
        payloads = [frames[index].data for index in indices.tolist()]
        observations = list(map(Observation._make, zip(*fields, payloads, strict=True)))
        results = create_detector_columns(self._detectors, len(frames))
        for name, detector in self._detectors.items():
            verdicts, scores, reasons = (results[key] for key in list_detector_columns([name]))
            for index, observation in zip(indices.tolist(), observations, strict=True):
                try:
                    evidence = detector.evaluate_frame(observation)
                    if evidence is None:
                        continue
                    if not isinstance(evidence, Evidence):
                        raise TypeError(f"it returned {evidence!r}; expected Evidence or None")
                    verdicts[index], reasons[index] = evidence.verdict, str(evidence.reason)
                    scores[index] = evidence.score
                except Exception as error:
                    raise UserError(
                        f"{name} failed on frame {columns['frame'][index]}:"
                        f" {_describe_error(error)}"
                    ) from error
        return results


def list_detector_columns(names: Iterable[str]) -> list[str]:
    return [f"{name}_{field}" for name in names for field in ("verdict", "score", "reason")]


def create_detector_columns(names: Iterable[str], row_count: int) -> Columns:
    """Returns the columns of detectors that have found nothing."""
    columns: Columns = {}
    for name in names:
        verdict, score, reason = list_detector_columns([name])
        columns[verdict] = np.full(row_count, "ok", object)
        columns[score] = np.zeros(row_count)
        columns[reason] = np.full(row_count, "", object)
    return columns


def _import_factory(reference: str) -> DetectorFactory:
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise UserError(f"detector {reference} has no name; write FILE.py:CLASS or MODULE:CLASS")
    try:
        module_name = _import_file(Path(source)) if source.endswith(".py") else source
        factory: DetectorFactory = pkgutil.resolve_name(f"{module_name}:{name}")
    except Exception as error:
        raise UserError(f"detector {reference} failed to load: {_describe_error(error)}") from error
    return factory


def _import_file(path: Path) -> str:
    """Returns the module's name, which cannot shadow an installed package."""
    module_name = f"gatewayd_detector_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec and spec.loader, "a .py file always has a loader"
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))  # the file may import its siblings
    spec.loader.exec_module(module)
    return module_name


def _describe_error(error: Exception) -> str:
    """Includes the innermost source line outside this module and the import machinery."""
    locations = [
        f" ({entry.filename}, line {entry.lineno})"
        for entry in traceback.extract_tb(error.__traceback__)
        if entry.filename not in (__file__, pkgutil.__file__)
        and not entry.filename.startswith("<")
        and "importlib" not in entry.filename
    ]
    return f"{type(error).__name__}: {error}{''.join(locations[-1:])}"
