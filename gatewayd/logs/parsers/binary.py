"""What the readers of binary formats share."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gatewayd.common.errors import UserError
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.source import Chunks

BATCH_FRAMES = 1_000


@contextmanager
def stop_at_corruption(format_name: str, diagnostics: ReadDiagnostics) -> Iterator[None]:
    try:
        yield
    except UserError, OSError:
        raise
    except Exception as error:  # the libraries raise arbitrary exception types on corrupt input
        diagnostics.add_warning(f"the {format_name} is corrupt ({error!r}); read up to the error")


class ChunkStream(io.RawIOBase):
    """Adapts an iterator of chunks to a readable file."""

    def __init__(self, chunks: Chunks) -> None:
        self._chunks = filter(None, chunks)
        self._remainder = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._remainder = self._remainder or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._remainder))
        buffer[:size], self._remainder = self._remainder[:size], self._remainder[size:]
        return size
