"""Loads the genuine frames of a log into memory, for attack injection."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gatewayd.common.errors import UserError
from gatewayd.common.progress import Progress
from gatewayd.frames.frame import ATTACK_LABEL_FLAG, UNTIMED_FLAG, Frame
from gatewayd.gateway.replay.in_memory import Log
from gatewayd.logs.options import DEFAULT_READ_OPTIONS, ReadOptions
from gatewayd.logs.reader import open_log

MAX_FRAMES = 20_000_000  # three hours of a busy bus, in under 3 GB


@dataclass(frozen=True)
class CleanLog:
    name: str
    channels: list[str]
    frames: list[Frame]
    notes: list[str]


def read_clean_logs(
    sources: Sequence[Path | Log], progress: Progress, read_options: ReadOptions
) -> list[CleanLog]:
    if not sources:
        raise UserError("no log is given; pass at least one")
    logs, remaining_frames = [], MAX_FRAMES
    for source in sources:
        if isinstance(source, Log):
            frames = _select_genuine_frames(source.frames, source.name, source.notes)
            log = CleanLog(source.name, source.channels, frames, list(source.notes))
            logs.append(_check_clean_log(log, len(source)))
        else:
            logs.append(read_clean_log(source, progress, remaining_frames, read_options))
        remaining_frames -= len(logs[-1].frames)
    return logs


def read_clean_log(
    path: Path,
    progress: Progress,
    max_frames: int = MAX_FRAMES,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> CleanLog:
    """Skips frames labelled as attacks. `max_frames` is what earlier logs left of MAX_FRAMES."""
    frames: list[Frame] = []
    read_count = 0
    with open_log(path, read_options) as log:
        for batch in log:
            frames += _select_genuine_frames(batch, log.name, log.warnings)
            read_count += len(batch)
            if len(frames) > max_frames:
                raise UserError(
                    f"{log.name} exceeds the total limit of {MAX_FRAMES:,} frames: use shorter logs"
                )
            progress(f"Reading {log.name}", log.fraction_read)
    return _check_clean_log(CleanLog(log.name, log.channels, frames, [*log.warnings]), read_count)


def _select_genuine_frames(frames: list[Frame], name: str, warnings: list[str]) -> list[Frame]:
    if frames and frames[0].flags & UNTIMED_FLAG:
        cause = "; ".join(warnings) or name
        raise UserError(f"no usable timestamps to schedule attacks by: {cause}")
    return [frame for frame in frames if not frame.flags & ATTACK_LABEL_FLAG]


def _check_clean_log(log: CleanLog, read_count: int) -> CleanLog:
    if not log.frames:
        raise UserError(f"{log.name} labels every frame as an attack: use a clean recording")
    if skipped_count := read_count - len(log.frames):
        log.notes.append(f"{log.name}: skipped {skipped_count:,} frames labelled as attacks")
    return log
