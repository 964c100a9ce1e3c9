"""Drives a gateway, or a peer, with timed traffic. The soak test uses this too."""

import os
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from gatewayd.frames.frame import EXTENDED_FLAG, MICROSECOND
from gatewayd.gateway.bus.kernel_frame import pack_frame

RECORD_DTYPE = np.dtype([("time", "<i8"), ("id", "<u4"), ("shape", "<u4"), ("data", "<u8")])
FRAME_FIELDS = ["id", "shape", "data"]


def compile_fixture(name, directory):
    program = Path(directory, name)
    source = Path(__file__).with_name("live_fixtures") / f"{name}.c"
    if not program.exists():
        subprocess.run(["cc", "-O2", "-o", program, source], check=True)
    return program


def pack_records(frames):
    packed = b"".join(
        frame.timestamp_ns.to_bytes(8, "little") + pack_frame(frame) for frame in frames
    )
    return np.frombuffer(packed, RECORD_DTYPE).copy()


def get_replica_id(can_id, replica_index):
    return can_id | (replica_index << 11 | EXTENDED_FLAG if replica_index else 0)


def replicate_traffic(drive, replica_indices):
    """Replicas of one car on a bus, each with its own IDs and a small time offset."""
    parts = [drive.copy() for _ in replica_indices]
    for replica_index, part in zip(replica_indices, parts, strict=True):
        part["id"] = get_replica_id(part["id"], replica_index)
        part["time"] += replica_index * 613 * MICROSECOND
    return merge_by_time(*parts)


def merge_by_time(*parts):
    merged = np.concatenate(parts)
    return merged[np.argsort(merged["time"], kind="stable")]


def replicate_model(model, replica_indices_by_channel):
    """The model of `replicate_traffic`. Only the first car keeps its repair networks."""
    messages, signals = [], []
    for channel, replica_indices in enumerate(replica_indices_by_channel):
        for replica_index in replica_indices:
            first_message, first_signal = len(messages), len(signals)
            for message in model.messages:
                can_id, repair = (
                    get_replica_id(message.can_id, replica_index),
                    None if replica_index else message.repair,
                )
                messages.append(replace(message, can_id=can_id, channel=channel, repair=repair))
            for signal in model.signals:
                references = [
                    replace(w, signal_index=w.signal_index + first_signal)
                    for w in signal.references
                ]
                signals.append(
                    replace(
                        signal,
                        message_index=signal.message_index + first_message,
                        references=references,
                    )
                )
    channels = [f"bus{index}" for index in range(len(replica_indices_by_channel))]
    return replace(model, channels=channels, messages=messages, signals=signals)


class TrafficDriver:
    """Sends `script` into one socket and receives on another."""

    def __init__(self, script, input_socket, output_socket, directory, name="drive"):
        self._files = [Path(directory, f"{name}.{part}") for part in ("script", "sent", "received")]
        script.tofile(self._files[0])
        descriptors = input_socket.fileno(), output_socket.fileno()
        self._command = [compile_fixture("driver", directory), *map(str, descriptors), *self._files]
        self._descriptors = descriptors

    def start(self):
        self.process = subprocess.Popen(self._command, pass_fds=self._descriptors)
        return self

    def wait_for_records(self):
        """Returns the sent and the received records, each with its timestamp."""
        assert self.process.wait() == 0, "the gateway closed its bus"
        return np.fromfile(self._files[1], RECORD_DTYPE), np.fromfile(self._files[2], RECORD_DTYPE)


def match_sent_indices(sent, received):
    """For each received frame, its index in `sent`. Matches by ID, since a repair differs."""
    indices, ids, position = [], sent["id"].tolist(), 0
    for can_id in received["id"].tolist():
        position = ids.index(can_id, position) + 1
        indices.append(position - 1)
    return np.array(indices, dtype=int)


def create_socket_pair():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 << 20)
    return ours, theirs


def get_process_family(pid):
    """The process and its children."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [pid, *(int(n) for task in tasks for n in (task / "children").read_text().split())]


def get_cpu_seconds(pid):
    clock = (~pid << 3) | 2  # the process's CPU clock, as clock_getcpuclockid makes it
    return time.clock_gettime(clock)


def get_resident_megabytes(pid):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6
