"""Saves each incident's traffic, and traffic that the model does not cover, as candump logs."""

import os
import re
import time
from collections import deque
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from gatewayd.common.files import open_atomic
from gatewayd.frames.frame import SECOND, Frame
from gatewayd.logs.writer import CandumpWriter
from gatewayd.telemetry.events import Event

INCIDENT_DIRECTORY = "captures"
UNCOVERED_DIRECTORY = "uncovered"
PRE_TRIGGER_NS = 5 * SECOND  # enough for a replay to match the model before the attack starts
POST_TRIGGER_NS = 2 * SECOND  # enough for a replay to confirm the attack
MAX_INCIDENT_NS = 60 * SECOND  # a longer incident is a lasting condition, and adds nothing new
UNCOVERED_NS = 30 * SECOND  # enough frames of a 1 Hz ID to learn it
UNCOVERED_QUOTA_FRACTION = 0.25  # most of the quota is kept for incidents
MAX_BUFFER_BYTES = 16 << 20  # a minute of a busy bus; eight seconds of two full 1 Mbit/s buses
MAX_CAPTURED_IDS = 4096  # bounds memory while IDs are being fuzzed
# The suffix is over 20 random hex digits, so a user's file does not match by chance.
CAPTURE_NAME = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{21,}\.log")


class Capture(NamedTuple):
    incident_id: str  # empty for uncovered traffic
    chunks: list[bytes]

    def save(self, state_directory: Path, quota_bytes: int) -> None:
        """Blocks on the disk. A capture larger than its quota loses its first chunks."""
        incidents, uncovered = (
            state_directory / n for n in (INCIDENT_DIRECTORY, UNCOVERED_DIRECTORY)
        )
        uncovered_quota = int(UNCOVERED_QUOTA_FRACTION * quota_bytes)
        chunks, size = deque(self.chunks), sum(map(len, self.chunks))
        while size > (quota_bytes if self.incident_id else uncovered_quota):
            size -= len(chunks.popleft())
        if not size:
            return
        free_bytes = quota_bytes - size
        uncovered_quota -= 0 if self.incident_id else size
        free_bytes -= _delete_oldest_captures(uncovered, min(uncovered_quota, free_bytes))
        _delete_oldest_captures(incidents, free_bytes)

        directory = incidents if self.incident_id else uncovered
        directory.mkdir(0o700, parents=True, exist_ok=True)
        timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        name = f"{timestamp}-{self.incident_id or os.urandom(11).hex()}.log"
        with open_atomic(directory / name, private=True) as file:
            file.writelines(chunks)


def _delete_oldest_captures(directory: Path, max_bytes: int) -> int:
    """Returns the bytes kept. Files that gatewayd did not write are neither deleted nor counted."""
    captures = {
        path: path.stat()
        for path in directory.glob("*.log")
        if CAPTURE_NAME.fullmatch(path.name) and path.is_file(follow_symlinks=False)
    }
    total_bytes = sum(status.st_size for status in captures.values())
    for path in sorted(captures, key=lambda path: (captures[path].st_mtime_ns, path)):
        if total_bytes <= max_bytes:
            break
        path.unlink(missing_ok=True)
        total_bytes -= captures[path].st_size
    return total_bytes


class CaptureBuffer:
    """Buffers recent traffic as text. Incidents that start within one capture share it."""

    def __init__(self, channels: list[str]) -> None:
        self._writer = CandumpWriter(channels)
        self._chunks: deque[tuple[int, bytes]] = deque()
        self._buffered_bytes = 0
        self._trigger_ns: int | None = None
        self._end_ns = 0
        self._incident_id = ""
        self._captured_incidents: set[str] = set()  # those of the pending capture that are open
        self._open_incidents: set[str] = set()
        self._last_incident_ns = -PRE_TRIGGER_NS
        self._pending_ids: set[int] = set()
        self._captured_ids: set[int] = set()

    def add_frames(self, frames: list[Frame], now: int, epoch_ns: int) -> None:
        if frames:
            add_frame = self._writer.add_frame
            for frame in frames:
                add_frame(frame.with_timestamp(frame.timestamp_ns + epoch_ns))
            chunk = self._writer.take_bytes()
            self._chunks.append((now, chunk))
            self._buffered_bytes += len(chunk)
        cutoff_ns = (now if self._trigger_ns is None else self._trigger_ns) - PRE_TRIGGER_NS
        # Half of the buffer stays free for what follows a trigger.
        max_bytes = MAX_BUFFER_BYTES // 2 if self._trigger_ns is None else 2 * MAX_BUFFER_BYTES
        while self._chunks and (self._chunks[0][0] < cutoff_ns or self._buffered_bytes > max_bytes):
            self._buffered_bytes -= len(self._chunks.popleft()[1])

    def record_event(self, event: Event, now: int) -> None:
        """An incident cancels a capture of uncovered traffic, which must be safe to learn from."""
        self._last_incident_ns = now
        if event.phase == "start":
            if not self._incident_id:
                self._incident_id, self._trigger_ns = event.incident, now
                self._pending_ids.clear()
            self._end_ns = now + POST_TRIGGER_NS
            self._captured_incidents.add(event.incident)
            self._open_incidents.add(event.incident)
        elif event.phase == "end":
            self._captured_incidents.discard(event.incident)
            self._open_incidents.discard(event.incident)

    def record_uncovered_ids(self, can_ids: Collection[int], now: int) -> None:
        """Starts a capture if one of `can_ids` has had none, and there is no recent incident."""
        is_quiet = not self._open_incidents and now - self._last_incident_ns >= PRE_TRIGGER_NS
        if not is_quiet or self._incident_id or len(self._captured_ids) >= MAX_CAPTURED_IDS:
            return
        if new_ids := set(can_ids) - self._captured_ids:
            self._pending_ids |= new_ids
            if self._trigger_ns is None:
                self._trigger_ns, self._end_ns = now, now + UNCOVERED_NS

    def take_capture(self, now: int) -> Capture | None:
        """Returns the pending capture once it is complete, or has reached a limit."""
        if self._trigger_ns is None:
            return None
        end_ns = self._trigger_ns + MAX_INCIDENT_NS
        if not self._captured_incidents:
            end_ns = min(end_ns, self._end_ns)
        if now < end_ns and self._buffered_bytes < MAX_BUFFER_BYTES:
            return None
        capture = Capture(self._incident_id, [chunk for _, chunk in self._chunks])
        self._incident_id, self._trigger_ns = "", None
        self._captured_incidents.clear()
        self._captured_ids |= self._pending_ids
        self._pending_ids.clear()
        return capture
