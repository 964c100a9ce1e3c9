"""Converts a log of any readable format to one that python-can writes."""

import logging
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from can.io.logger import MESSAGE_WRITERS

from gatewayd.common.errors import UserError, require_extra
from gatewayd.common.files import is_stream
from gatewayd.common.progress import Progress, ignore_progress
from gatewayd.frames.frame import ERROR_FLAG, FD_FLAG, LABELLED_FLAG, Frame
from gatewayd.logs.messages import to_message
from gatewayd.logs.options import DEFAULT_READ_OPTIONS, ReadOptions
from gatewayd.logs.outputs import check_output_paths, open_output
from gatewayd.logs.reader import LogReader, open_log
from gatewayd.logs.writer import write_log

CANDUMP_SUFFIX = ".log"
MAX_CHANNEL_NUMBER = 254  # MF4 stores it in one byte, counted from 1

# What python-can's writer for a suffix omits. No format holds labels.
_LOSSES_BY_SUFFIX = {
    ".csv": {"channels", "FD flags"},
    ".db": {"channels", "FD flags"},
    ".trc": {"error frames"},
}


def convert_log(
    input_path: Path,
    output_path: Path,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    progress: Progress = ignore_progress,
) -> list[str]:
    """Returns the warnings. The suffix of `output_path` selects the format."""
    suffix = _get_format_suffix(output_path)
    check_output_paths([input_path], [output_path])
    features: set[str] = set()
    with open_log(input_path, options) as log:
        frames = _read_frames(log, features, progress)
        if suffix == CANDUMP_SUFFIX:
            write_log(output_path, frames, log.channels)
        else:
            _write_with_python_can(output_path, suffix, frames, log.channels)
    losses = sorted(features & {"labels", *_LOSSES_BY_SUFFIX.get(suffix, ())})
    return log.warnings + [f"{suffix} does not keep the log's {loss}" for loss in losses]


def _get_format_suffix(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if not suffix and is_stream(path):
        return CANDUMP_SUFFIX
    if suffix not in MESSAGE_WRITERS:
        raise UserError(f"{path}: the name must end in one of {', '.join(MESSAGE_WRITERS)}")
    return suffix


def _read_frames(log: LogReader, features: set[str], progress: Progress) -> Iterator[Frame]:
    """Adds to `features` what the log has, and some formats cannot hold."""
    for batch in log:
        flags = id_flags = 0
        for frame in batch:
            flags |= frame.flags
            id_flags |= frame.can_id
        found = {
            "labels": flags & LABELLED_FLAG,
            "FD flags": flags & FD_FLAG,
            "error frames": id_flags & ERROR_FLAG,
            "channels": len(log.channels) > 1,
        }
        features.update(name for name, is_present in found.items() if is_present)
        yield from batch
        progress(f"Converting {log.name}", log.fraction_read)


def _write_with_python_can(
    path: Path, suffix: str, frames: Iterable[Frame], channels: list[str]
) -> None:
    """Its writers need a seekable file by name, and leave a partial one behind on an error."""
    logging.getLogger("can.io").setLevel(logging.ERROR)  # it warns of every omitted frame
    if suffix == ".mf4":
        with require_extra("mf4"):
            import asammdf  # noqa: F401
    numbers: list[int] = []
    with (
        open_output(path) as output,
        TemporaryDirectory(
            prefix=".gatewayd-", dir=None if is_stream(path) else path.parent
        ) as directory,
    ):
        temporary_path = Path(directory, f"log{suffix}")
        with MESSAGE_WRITERS[suffix](temporary_path) as writer:
            for frame in frames:
                while frame.channel_index >= len(numbers):
                    numbers.append(_assign_channel_number(channels[len(numbers)], numbers))
                writer(to_message(frame, numbers[frame.channel_index]))
        with temporary_path.open("rb") as file:
            shutil.copyfileobj(file, output)


def _assign_channel_number(name: str, used_numbers: list[int]) -> int:
    """Keeps the number that ends `name`, unless another channel has it."""
    preferred = [int(digits) for digits in re.findall(r"[0-9]+$", name)]
    return next(
        number
        for number in (*preferred, *range(MAX_CHANNEL_NUMBER))
        if number <= MAX_CHANNEL_NUMBER and number not in used_numbers
    )
