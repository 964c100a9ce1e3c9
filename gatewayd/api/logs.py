"""Reads and evaluates whole logs."""

from collections.abc import Iterable
from pathlib import Path

from gatewayd.api.arguments import PathLike, to_list, to_policy
from gatewayd.gateway.replay.in_memory import Log, Replay, load_log, replay_log
from gatewayd.gateway.replay.label_files import NoFrameLabelsError, load_labeller
from gatewayd.gateway.replay.user_detectors import DetectorFactory, load_detectors
from gatewayd.logs.options import DEFAULT_READ_OPTIONS, ReadOptions
from gatewayd.model.schema import Model


def read_log(path: PathLike, options: ReadOptions = DEFAULT_READ_OPTIONS) -> Log:
    """Reads a log of any supported format, with its labels. Raises UserError if it is invalid."""
    try:
        return load_log(Path(path), options, load_labeller(Path(path)))
    except NoFrameLabelsError as error:
        log = load_log(Path(path), options, None)
        log.notes.append(f"{error}, so it has no labels")
        return log


def to_log(log: Log | PathLike, options: ReadOptions) -> Log:
    return log if isinstance(log, Log) else read_log(log, options)


def judge_log(
    log: Log | PathLike,
    model: Model,
    *,
    detectors: Iterable[str | DetectorFactory] = (),
    config: PathLike | None = None,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> Replay:
    """Evaluates every frame of `log`, as `gatewayd --replay` does in `protect` mode."""
    factories = load_detectors(to_list(detectors))
    return replay_log(to_log(log, options), model, to_policy(config), factories)
