"""Reads a file or pipe as a stream of chunks. An empty chunk means that the pipe is idle."""

import codecs
import os
import select
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from gatewayd.common.errors import UserError

type Chunks = Iterator[bytes]

STANDARD_STREAM = Path("-")  # standard input or output
CHUNK_BYTES = 1 << 17  # the frames of one chunk fit the CPU's cache
IDLE_TIMEOUT_SECONDS = 0.1
MAX_LINE_BYTES = 1 << 20  # the longest real line, 64 bytes in binary, is under 1,000
# Real logs compress 4 to 20 times. Small outputs are exempt from the ratio limit.
MAX_COMPRESSION_RATIO = 200
RATIO_EXEMPT_BYTES = 32 << 20


def get_input_name(path: Path) -> str:
    return "standard input" if path == STANDARD_STREAM else str(path)


class InputSource:
    def __init__(self, path: Path) -> None:
        self.name = get_input_name(path)
        self.is_truncated = False  # the gzip stream ended early
        is_file_path = path != STANDARD_STREAM
        if not is_file_path and (sys.stdin is None or sys.stdin.isatty()):
            raise UserError("nothing to read; name a file, or pipe one in")
        self._file = open(path if is_file_path else 0, "rb", buffering=0, closefd=is_file_path)  # noqa: SIM115
        status = os.fstat(self._file.fileno())
        self.is_pipe = not stat.S_ISREG(status.st_mode)
        self._file_bytes = status.st_size
        self.is_stopped = False  # a signal has ended the input
        self._bytes_read = 0
        self._bytes_decompressed = 0

    @property
    def fraction_read(self) -> float:
        return min(self._bytes_read / self._file_bytes, 1.0) if self._file_bytes else 0.0

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def handle_stop_signals(self, drain: bool = True) -> Iterator[None]:
        """Makes SIGINT and SIGTERM raise KeyboardInterrupt.

        With `drain`, the first signal instead ends a pipe that has delivered data, after what it
        has buffered, so that no batch is abandoned halfway.
        """

        def handle_signal(*_: object) -> None:
            was_stopped, self.is_stopped = self.is_stopped, True
            if was_stopped or not (drain and self.is_pipe and self._bytes_read):
                raise KeyboardInterrupt

        previous_handlers = {
            number: signal.signal(number, handle_signal)
            for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

    def read_chunks(self) -> Chunks:
        """Returns the content, decompressed if it is gzip."""
        prefix, chunks = peek_bytes(self._read_raw_chunks(), 2)
        return self._gunzip(chunks) if prefix.startswith(b"\x1f\x8b") else chunks

    def count_decompressed(self, size: int) -> None:
        self._bytes_decompressed += size
        if self._bytes_decompressed > RATIO_EXEMPT_BYTES + MAX_COMPRESSION_RATIO * self._bytes_read:
            raise UserError(
                f"{self.name}: expands past the limit of {MAX_COMPRESSION_RATIO} times its size; "
                "if that is expected, decompress it first"
            )

    def _read_raw_chunks(self) -> Chunks:
        is_last_read = False
        while not is_last_read:
            is_last_read = self.is_stopped  # one read empties a pipe's buffer
            if self.is_pipe and not select.select([self._file], [], [], IDLE_TIMEOUT_SECONDS)[0]:
                yield b""
            elif chunk := self._file.read(CHUNK_BYTES):
                self._bytes_read += len(chunk)
                yield chunk
            else:
                return

    def _gunzip(self, chunks: Chunks) -> Chunks:
        from isal import igzip_lib

        decompressor = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
        for chunk in chunks:
            if not chunk:
                yield chunk
            while chunk or not (decompressor.needs_input or decompressor.eof):
                if decompressor.eof:  # concatenated members, or zero padding
                    if not (chunk := chunk.lstrip(b"\0")):
                        break
                    decompressor = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
                try:
                    data = decompressor.decompress(chunk, CHUNK_BYTES)
                except igzip_lib.IsalError as error:  # type: ignore[misc]  # a bug in isal's stub
                    raise UserError(
                        f"{self.name}: the gzip is corrupt before byte {self._bytes_read:,} "
                        f"({error}); copy it again"
                    ) from error
                chunk = decompressor.unused_data
                self.count_decompressed(len(data))
                if data:
                    yield data
        self.is_truncated = not decompressor.eof


def peek_bytes(chunks: Chunks, size: int) -> tuple[bytes, Chunks]:
    """Blocks for `size` bytes or EOF. Returns them, and the stream with them restored."""
    prefix = b""
    for chunk in chunks:
        prefix += chunk
        if len(prefix) >= size:
            break
    return prefix, chain([prefix], chunks)


def align_to_lines(chunks: Chunks, name: str) -> Chunks:
    """Yields UTF-8 chunks of complete lines. An unterminated last line is its own chunk."""
    prefix, chunks = peek_bytes(chunks, len(codecs.BOM_UTF8))
    if prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        decoder = codecs.getincrementaldecoder("utf-16")("replace")
        chunks = (decoder.decode(chunk).encode() for chunk in chunks)
    elif prefix.startswith(codecs.BOM_UTF8):
        chunks = chain([next(chunks).removeprefix(codecs.BOM_UTF8)], chunks)
    remainder = b""
    for chunk in chunks:
        # A CR at the very end may be half of a CR LF.
        end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -2) + 1
        if end:
            yield b"".join((remainder, memoryview(chunk)[:end]))
            remainder = chunk[end:]
        elif len(remainder := remainder + chunk) > MAX_LINE_BYTES:
            raise UserError(
                f"{name}: a line that begins {remainder[:20]!r} is longer than the limit of "
                f"{MAX_LINE_BYTES:,} bytes; is this the right file?"
            )
        elif not chunk:
            yield chunk
    yield from remainder.splitlines(keepends=True)
