"""File access that survives a full disk or a power loss, and keeps private data private."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Final, Literal

from gatewayd.common.errors import UserError

PRIVATE_PERMISSIONS: Final = 0o600
DEFAULT_PERMISSIONS: Final = 0o666  # before the umask
WRITE_BUFFER_BYTES: Final = 1 << 18  # the kernel takes smaller writes at half the speed
# These may resolve to a regular file, which the shell has opened and which must not be replaced.
DESCRIPTOR_PATHS: Final = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


def is_stream(path: Path) -> bool:
    """Whether `path` is `-`, a descriptor, a pipe or a device, none of which can be replaced."""
    name = str(path)
    return (
        name == "-" or name.startswith(DESCRIPTOR_PATHS) or (path.exists() and not path.is_file())
    )


@contextmanager
def open_atomic(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """Replaces `path` only if the block succeeds. A pipe or device is written directly."""
    if path.exists() and not path.is_file():
        with path.open("wb", WRITE_BUFFER_BYTES) as stream:
            yield stream
        return
    target = path.resolve()  # keeps a symbolic link in place
    temporary = target.with_name(f".gatewayd-{os.urandom(6).hex()}.partial")
    try:
        with _create_file(temporary, private) as file:
            if not private and target.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
        sync_directory(target.parent)
    except OSError as error:
        if error.errno and error.filename in (None, temporary, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def open_streaming(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """Writes under the final name, and keeps any existing file as NAME.*.previous meanwhile.

    If the block fails, that file is restored, and non-empty new output becomes NAME.*.partial.
    """
    target = path.resolve()  # keeps a symbolic link in place
    prefix = f"{target.name}.{os.urandom(4).hex()}"
    previous = target.with_name(f"{prefix}.previous")
    has_previous = target.exists()
    if has_previous:
        target.rename(previous)
    try:
        with _create_file(target, private) as file:
            if has_previous and not private:
                target.chmod(stat.S_IMODE(previous.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        if target.exists() and target.stat().st_size:
            target.rename(target.with_name(f"{prefix}.partial"))
        if has_previous:
            previous.replace(target)
        else:
            target.unlink(missing_ok=True)
        raise
    previous.unlink(missing_ok=True)


def write_atomic(path: Path, data: bytes, private: bool = False) -> None:
    with open_atomic(path, private) as file:
        file.write(data)


def open_private(path: Path, mode: Literal["wb", "ab", "xb"]) -> BinaryIO:
    """Opens a file that only its owner can read, also if it existed with wider permissions."""
    file = open(path, mode, opener=lambda name, flags: os.open(name, flags, PRIVATE_PERMISSIONS))  # noqa: SIM115
    status = os.fstat(file.fileno())
    if stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid():
        os.fchmod(file.fileno(), PRIVATE_PERMISSIONS)
    return file


def read_limited(path: Path, max_bytes: int, description: str) -> bytes:
    """`description` names the kind of file in the error, such as "a configuration file"."""
    with path.open("rb") as file:
        # A pipe or device reports no size, so the read is bounded too.
        if os.fstat(file.fileno()).st_size <= max_bytes:
            data = file.read(max_bytes + 1)
            if len(data) <= max_bytes:
                return data
    raise UserError(f"{path} is larger than {max_bytes:,} bytes, the limit for {description}")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Waits until no other process holds the lock on `directory`."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _create_file(path: Path, private: bool) -> BinaryIO:
    permissions = PRIVATE_PERMISSIONS if private else DEFAULT_PERMISSIONS
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions)
    return os.fdopen(descriptor, "wb", WRITE_BUFFER_BYTES)


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
