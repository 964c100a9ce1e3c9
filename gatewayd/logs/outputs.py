"""Opens a command's output files so that a failed run destroys no earlier data."""

import errno
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from gatewayd.common.errors import UserError
from gatewayd.common.files import WRITE_BUFFER_BYTES, is_stream, open_atomic, open_streaming
from gatewayd.logs.source import STANDARD_STREAM

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_output_paths(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Raises UserError if an output is the same file as an input or another output.

    An input directory, such as a model, includes its files. `None` is an unset option. A file that
    is redirected to standard input always counts as an input.
    """
    conflicts = {_get_file_identity(Path("/dev/stdin")): "is also being read, on standard input"}
    for source in filter(None, inputs):
        for path in (source, *(source.iterdir() if source.is_dir() else ())):
            conflicts[_get_file_identity(path)] = "is also being read"
    conflicts.pop(None, None)
    for path in filter(None, outputs):
        identity = _get_file_identity(Path("/dev/stdout") if path == STANDARD_STREAM else path)
        if identity in conflicts:
            raise UserError(
                f"{_get_output_name(path)} {conflicts[identity]}; write the output to another file"
            )
        if identity:
            conflicts[identity] = "is named for two outputs"


@contextmanager
def open_output(path: Path, streaming: bool = False) -> Iterator[BinaryIO]:
    """Replaces the file at `path` only if the block succeeds. A .gz suffix selects compression.

    Standard output (`-`), pipes and devices are written directly. `streaming` is for output that
    cannot be reproduced, and that users follow as it grows: see `open_streaming`.
    """
    with name_write_errors(path), _open_destination(path, streaming) as file:
        if path.suffix.lower() != ".gz":
            yield file
            return
        from isal.igzip import IGzipFile

        # mtime=0 makes the output reproducible.
        with IGzipFile(path.name, "wb", 1, file, mtime=0) as compressed:  # type: ignore[no-untyped-call]
            yield cast(BinaryIO, compressed)


@contextmanager
def name_write_errors(path: Path) -> Iterator[None]:
    """Adds the name of `path` to a disk-full error, which `write` raises without one."""
    try:
        yield
    except OSError as error:
        if error.errno in _DISK_FULL_ERRNOS and error.filename is None:
            error.filename = _get_output_name(path)
        raise


def _open_destination(path: Path, streaming: bool) -> AbstractContextManager[BinaryIO]:
    if path == STANDARD_STREAM:
        return open(sys.stdout.fileno(), "wb", closefd=False)
    if is_stream(path):
        return path.open("ab", WRITE_BUFFER_BYTES)
    return open_streaming(path) if streaming else open_atomic(path)


def _get_output_name(path: Path) -> str:
    return "standard output" if path == STANDARD_STREAM else str(path)


def _get_file_identity(path: Path) -> object:
    """Returns a key shared by all names of a file, or None for a pipe or device."""
    try:
        status = path.stat()
    except OSError:
        return path.resolve()
    is_stored = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
    return (status.st_dev, status.st_ino) if is_stored else None
