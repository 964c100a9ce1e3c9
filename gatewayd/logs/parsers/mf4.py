"""Reader for ASAM MF4, through python-can and asammdf."""

import logging
import struct
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import IO, Any

import can

from gatewayd.common.errors import UserError, require_extra
from gatewayd.frames.frame import Frame
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.messages import from_messages
from gatewayd.logs.parsers.binary import BATCH_FRAMES, stop_at_corruption
from gatewayd.logs.source import Chunks

_HEADER_BLOCK_OFFSET = 64
_BLOCK_HEADER = struct.Struct("<4s4xQQ")  # the type, the size and the number of links
_LINK_BYTES = 8


def read_mf4(chunks: Chunks, diagnostics: ReadDiagnostics) -> Iterator[list[Frame]]:
    with require_extra("mf4"):
        import asammdf  # noqa: F401

    # On a corrupt file asammdf logs a traceback, then raises again in a __del__.
    logging.getLogger("asammdf").disabled = True
    sys.unraisablehook = partial(_filter_unraisable, sys.unraisablehook)
    # asammdf needs a seekable file, and finalises an unfinalised one in place.
    with tempfile.NamedTemporaryFile(suffix=".mf4") as temporary_file:
        temporary_file.writelines(chunks)
        temporary_file.flush()
        _check_blocks(temporary_file, diagnostics.name)
        with stop_at_corruption("MF4", diagnostics), can.MF4Reader(temporary_file.name) as reader:
            messages, frame_count = iter(reader), 0
            while frames := from_messages(islice(messages, BATCH_FRAMES), frame_count, diagnostics):
                frame_count += len(frames)
                yield frames


def _filter_unraisable(hook: Callable[[Any], object], unraisable: Any) -> None:
    traceback = unraisable.exc_traceback
    if not (traceback and traceback.tb_frame.f_globals.get("__name__", "").startswith("asammdf")):
        hook(unraisable)


def _check_blocks(file: IO[bytes], name: str) -> None:
    """Raises UserError on a cyclic list of blocks, which asammdf follows for ever, or a cut one."""
    file_bytes = file.tell()
    file.seek(0)
    identification = file.read(16)
    if not identification[8:].startswith(b"4"):
        raise UserError(f"{name} is not MDF version 4; convert it, as with asammdf")
    is_finalised = identification.startswith(b"MDF")  # otherwise sizes may be out of date

    def build_error(cause: str, offset: int) -> UserError:
        return UserError(
            f"{name}: the MF4 is corrupt: the block at byte {offset:,} {cause}; copy it again"
        )

    visited: set[int] = set()
    pending = [_HEADER_BLOCK_OFFSET]
    while pending:
        offset, current_list = pending.pop(), set[int]()
        while offset and offset not in visited:
            visited.add(offset)
            current_list.add(offset)
            file.seek(min(offset, file_bytes))
            if len(header := file.read(_BLOCK_HEADER.size)) < _BLOCK_HEADER.size:
                raise build_error("is truncated", offset)
            block_type, size, link_count = _BLOCK_HEADER.unpack(header)
            if not block_type.startswith(b"##"):
                break  # left to asammdf, which tolerates some stale links
            min_size = _BLOCK_HEADER.size + _LINK_BYTES * link_count
            if offset + max(min_size, size if is_finalised else 0) > file_bytes:
                raise build_error("is truncated", offset)
            links = struct.unpack(f"<{link_count}Q", file.read(_LINK_BYTES * link_count))
            pending += links[1:]
            offset = links[0] if links else 0  # the first link is the next block of a list
            if offset in current_list:
                raise build_error("is part of a cycle", offset)
