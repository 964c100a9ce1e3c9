"""Reader for Vector BLF. python-can parses all but the data frames."""

import io
from collections.abc import Iterator
from typing import BinaryIO

import can
from can.io import blf
from isal import isal_zlib

from gatewayd.frames.frame import MILLISECOND, Frame
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.messages import from_messages
from gatewayd.logs.parsers.binary import ChunkStream, stop_at_corruption
from gatewayd.logs.parsers.blf_objects import MAX_BLF_BYTES, split_objects
from gatewayd.logs.source import Chunks, InputSource


def read_blf(
    chunks: Chunks, source: InputSource, diagnostics: ReadDiagnostics
) -> Iterator[list[Frame]]:
    stream = io.BufferedReader(ChunkStream(chunks))
    with stop_at_corruption("BLF", diagnostics):
        reader = can.BLFReader(stream)
        start_ns = round(reader.start_timestamp * 1000) * MILLISECOND
        remainder, frame_count = b"", 0
        for data in _read_containers(stream, source, diagnostics):
            runs, remainder = split_objects(remainder + data, start_ns, diagnostics)
            frames: list[Frame] = []
            for data_frames, other_objects in runs:
                frames += data_frames
                if other_objects:
                    reader.file = io.BytesIO(_build_container(other_objects))
                    frames += from_messages(reader, frame_count + len(frames), diagnostics)
            frame_count += len(frames)
            if frames:
                yield frames


def _read_containers(stream: BinaryIO, source: InputSource, diagnostics: ReadDiagnostics) -> Chunks:
    """Yields each container's content. python-can has no size limit and ignores truncation."""
    while header := stream.read(blf.OBJ_HEADER_BASE_STRUCT.size):
        signature, _, _, size, object_type = blf.OBJ_HEADER_BASE_STRUCT.unpack(header)
        if signature != b"LOBJ" or not len(header) <= size <= MAX_BLF_BYTES:
            raise ValueError("invalid container header")
        body = stream.read(size - len(header))
        if len(header) + len(body) < size:
            diagnostics.add_warning("the BLF is truncated; read up to the truncation")
        stream.read(size % 4)
        if object_type != blf.LOG_CONTAINER:
            continue
        method, _ = blf.LOG_CONTAINER_STRUCT.unpack_from(body)
        data = body[blf.LOG_CONTAINER_STRUCT.size :]
        if method != blf.NO_COMPRESSION:
            data = isal_zlib.decompressobj().decompress(data, MAX_BLF_BYTES)
            source.count_decompressed(len(data))
        if len(data) == MAX_BLF_BYTES:
            raise ValueError(f"a container exceeds {MAX_BLF_BYTES:,} bytes")
        yield data


def _build_container(objects: bytes) -> bytes:
    body = blf.LOG_CONTAINER_STRUCT.pack(blf.NO_COMPRESSION, len(objects)) + objects
    size = blf.OBJ_HEADER_BASE_STRUCT.size
    return (
        blf.OBJ_HEADER_BASE_STRUCT.pack(b"LOBJ", size, 1, size + len(body), blf.LOG_CONTAINER)
        + body
    )
