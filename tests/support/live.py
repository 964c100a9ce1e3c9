"""Runs the live gateway as a subprocess, and provides the test's end of each bus."""

import json
import math
import signal
import socket
import struct
import subprocess
import threading
import time
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.cli import GATEWAYD_COMMAND
from support.mosquitto import find_free_port

from gatewayd.frames.frame import SECOND
from gatewayd.gateway.bus.kernel_frame import pack_frame

TIMEOUT_SECONDS = 120  # the machine may be loaded, or emulated
IDLE_SECONDS = 0.3
POLL_SECONDS = 0.03
SO_RCVBUFFORCE = 33
# On a loaded machine frames would otherwise expire, in tests unrelated to expiry.
NO_EXPIRY = ("--max-age-ms", "60000")


def pack_classic(can_id, data=b"", raw_dlc=0, length=None):
    return struct.pack("<IB2xB8s", can_id, len(data) if length is None else length, raw_dlc, data)


def pack_fd(can_id, data, flags=0):
    return struct.pack("<IBB2x64s", can_id, len(data), flags | 4, data)


def make_numbered_frames(count, can_id=0x123, start=0):
    return [pack_classic(can_id, struct.pack("<Q", n)) for n in range(start, start + count)]


def wait_until(condition, description=""):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description or condition}"
        time.sleep(POLL_SECONDS)
    return result


def run_ip(arguments):
    run_command(f"ip {arguments}")


class BusEndpoint:
    """A test's end of a bus. After `start_receiving`, a thread reads every message."""

    def __init__(self, name, test_socket, gateway_socket=None):
        self.name, self.test_socket, self.gateway_socket = name, test_socket, gateway_socket
        self.received = []
        self._receive_thread = None
        self._last_receive_time = math.inf

    @classmethod
    def create_pair(cls, socket_type=socket.SOCK_SEQPACKET):
        test_socket, gateway_socket = socket.socketpair(type=socket_type)
        return cls(f"fd:{gateway_socket.fileno()}", test_socket, gateway_socket)

    @classmethod
    def open_can(cls, name):
        test_socket = socket.socket(socket.AF_CAN, socket.SOCK_RAW, socket.CAN_RAW)
        test_socket.setsockopt(socket.SOL_CAN_RAW, socket.CAN_RAW_FD_FRAMES, 1)
        test_socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 24)
        test_socket.bind((name,))
        return cls(name, test_socket)

    def start_receiving(self, on_message=None):
        def receive_messages():
            while self.test_socket.fileno() >= 0:
                try:
                    if not (message := self.test_socket.recv(100)):
                        return
                    self.received.append(message)
                    self._last_receive_time = time.monotonic()
                    if on_message:
                        on_message(message)
                except OSError:
                    continue

        self._receive_thread = threading.Thread(target=receive_messages, daemon=True)
        self._receive_thread.start()
        return self

    def send(self, *messages):
        for message in messages:
            self.test_socket.send(message)

    def play_frames(self, frames):
        """Sends at the recorded rate or slower, so that a loaded machine causes no bursts."""
        start_time = time.monotonic() - frames[0].timestamp_ns / SECOND
        for frame in frames:
            time.sleep(max(0, start_time + frame.timestamp_ns / SECOND - time.monotonic()))
            self.test_socket.send(pack_frame(frame))
            start_time = max(start_time, time.monotonic() - frame.timestamp_ns / SECOND - 0.001)

    def wait_for_frames(self, count):
        wait_until(lambda: len(self.received) >= count, f"{count} frames on {self.name}")
        return self.received

    def is_idle(self):
        """Whether frames were received, and have stopped."""
        return time.monotonic() - self._last_receive_time > IDLE_SECONDS

    def get_all_received(self):
        """For a socket pair, once the gateway has stopped."""
        self._receive_thread.join(TIMEOUT_SECONDS)
        return self.received


class GatewayProcess:
    """A context manager around one gatewayd process."""

    def __init__(self, buses, *arguments, command=GATEWAYD_COMMAND, metrics=True, **options):
        self.lines = []
        self.port = find_free_port()
        inherited = [bus.gateway_socket for bus in buses if getattr(bus, "gateway_socket", None)]
        arguments += tuple(
            argument for bus in buses for argument in ("--bus", getattr(bus, "name", bus))
        )
        arguments += ("--metrics", self.port) if metrics else ()
        options.setdefault("stderr", subprocess.PIPE)
        self.process = subprocess.Popen(
            [*command, *map(str, arguments)],
            pass_fds=[test_socket.fileno() for test_socket in inherited],
            **options,
        )
        for test_socket in inherited:
            test_socket.close()
        self._log_thread = threading.Thread(target=self._read_log, daemon=True)
        self._log_thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(*self.lines, sep="\n")
        assert not self.find_log_lines("Traceback")

    def _read_log(self):
        for line in self.process.stderr or ():
            self.lines.append(line.decode().rstrip())

    def find_log_lines(self, text):
        return [line for line in self.lines if text in line]

    def wait_for_log(self, text, times=1):
        wait_until(
            lambda: len(self.find_log_lines(text)) >= times or self.process.poll() is not None, text
        )
        assert len(self.find_log_lines(text)) >= times, self.lines
        return self

    def wait_until_ready(self):
        return self.wait_for_log('"forwarding: ')

    def scrape_metrics(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(
            f"http://127.0.0.1:{self.port}/metrics", timeout=TIMEOUT_SECONDS
        ) as response:
            families = text_string_to_metric_families(response.read().decode())
            return [sample for family in families for sample in family.samples]

    def get_metric(self, name, **labels):
        return sum(
            sample.value
            for sample in self.scrape_metrics()
            if sample.name == f"gatewayd_{name}" and labels.items() <= sample.labels.items()
        )

    def wait_for_metric(self, name, at_least=1, **labels):
        wait_until(
            lambda: self.get_metric(name, **labels) >= at_least, f"{name} {labels} >= {at_least}"
        )

    def get_reporter_pid(self):
        children = subprocess.run(
            ["pgrep", "-P", str(self.process.pid)], capture_output=True, text=True
        ).stdout.split()
        return int(children[0]) if children else None

    def stop(self, signal_number=signal.SIGTERM):
        """Returns the final totals of each channel."""
        self.process.send_signal(signal_number)
        assert self.process.wait(TIMEOUT_SECONDS) == 0, self.lines
        self._log_thread.join(TIMEOUT_SECONDS)
        assert not self.find_log_lines("a bug in gatewayd") or "ZeroDivisionError" in str(
            self.lines
        )
        return [json.loads(line) for line in self.find_log_lines('"stopped: ')]


requires_guest = pytest.mark.skipif(
    not Path("/.job").exists(), reason="modifies the whole machine, so it requires with-vcan"
)


def run_command(command_line):
    return subprocess.run(
        command_line.split(), check=True, stdout=subprocess.PIPE, text=True
    ).stdout
