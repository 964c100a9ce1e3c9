"""The `--events` output: JSON lines in a file that only its owner can read."""

import fcntl
import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Final

import msgspec

from gatewayd.common.errors import UserError
from gatewayd.common.files import (
    is_stream,
    open_atomic,
    open_private,
    open_streaming,
    sync_directory,
)
from gatewayd.telemetry.events import MAX_EVENT_BYTES, Event, decode_event, encode_event

MAX_FILE_BYTES: Final = 16_000_000  # about 10,000 events; one rotated file is also kept


def open_stream(path: str) -> IO[bytes]:
    if path == "-":
        return open(sys.stdout.fileno(), "wb", closefd=False)
    return Path(path).open("ab")


@contextmanager
def open_replay_events(path: str, *, streaming: bool) -> Iterator[IO[bytes]]:
    """Replace the file: atomically on success or, if `streaming`, at once so it can be tailed."""
    if is_stream(Path(path)):
        with open_stream(path) as file:
            yield file
        return
    _check_not_in_use(Path(path))
    open_file = open_streaming if streaming else open_atomic
    with open_file(Path(path), private=True) as file:
        yield file


def write_event(file: IO[bytes], event: Event) -> None:
    """Write one unbuffered line. After an OSError, no part of it remains in a regular file."""
    line = encode_event(event) + b"\n"
    descriptor, written_bytes = file.fileno(), 0
    try:
        while written_bytes < len(line):
            written_bytes += os.write(descriptor, line[written_bytes:])
    except OSError:
        if written_bytes:
            with suppress(OSError):
                os.ftruncate(descriptor, os.lseek(descriptor, -written_bytes, os.SEEK_CUR))
        raise


class RotatingEventsFile:
    """A live gateway's events file: append-only, synced after each event, and bounded."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()  # rotate a symbolic link's target, not the link
        self._file: IO[bytes] | None = None

    def open(self) -> IO[bytes]:
        """Return the file at the path, reopening it if it was rotated or deleted."""
        if self._file is not None:
            with suppress(FileNotFoundError):
                if os.path.samestat(self._path.stat(), os.fstat(self._file.fileno())):
                    return self._file
            self.close()
        self._file = file = open_private(self._path, "ab")
        with suppress(OSError):  # not every file system has locks
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return file

    def append_event(self, event: Event) -> None:
        file = self.open()
        size = os.fstat(file.fileno()).st_size
        if size >= MAX_FILE_BYTES:
            self._path.replace(_choose_rotation_path(self._path))
            file, size = self.open(), 0
        if _ends_mid_line(self._path):
            os.write(file.fileno(), b"\n")  # terminate a line that a power loss cut short
        write_event(file, event)
        os.fdatasync(file.fileno())
        if not size:
            sync_directory(self._path.parent)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None


def _choose_rotation_path(path: Path) -> Path:
    """Return `PATH.previous`, numbered if necessary so that no user's file is overwritten."""
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    candidates = (path.with_name(f"{path.name}.previous{suffix}") for suffix in suffixes)
    return next(candidate for candidate in candidates if _is_replaceable(candidate))


def _is_replaceable(path: Path) -> bool:
    """Whether `path` is unused, or is a full events file from an earlier rotation."""
    if not path.exists(follow_symlinks=False):
        return True
    if not path.is_file(follow_symlinks=False) or path.stat().st_size < MAX_FILE_BYTES:
        return False
    try:
        with path.open("rb") as file:
            decode_event(file.readline(MAX_EVENT_BYTES))
    except OSError, msgspec.DecodeError, UnicodeDecodeError:
        return False
    return True


def _check_not_in_use(path: Path) -> None:
    with suppress(OSError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"{path} is the events file of a running gateway; set --events to another path"
            ) from None


def _ends_mid_line(path: Path) -> bool:
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        return size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
