"""Helpers that run a replay and read its outputs."""

import contextlib
import csv
import json
import resource
import subprocess

from support.cli import GATEWAYD_COMMAND

from gatewayd.sim.attacks import Attack, apply_attacks
from gatewayd.sim.vehicle import load_car


def add_attacks(frames):
    """Adds frames to drop and frames to repair to a six-second drive."""
    can_id = load_car().get_message("WheelSpeeds").can_id
    return apply_attacks(frames, [Attack("flood", 3, 0.2), Attack("garble", 4.5, 1, can_id)])


def read_verdict_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def find_log_record(stderr, event_prefix):
    """Returns the first JSON log record whose event starts with `event_prefix`."""
    lines = map(json.loads, stderr.splitlines())
    return next(line for line in lines if line["event"].startswith(event_prefix))


@contextlib.contextmanager
def start_piped_replay(*arguments, stderr, program=GATEWAYD_COMMAND):
    """Starts a replay of standard input, with standard error redirected to the file `stderr`."""
    command = [*program, "--replay", *map(str, arguments)]
    with (
        stderr.open("w") as stderr_file,
        subprocess.Popen(command, stdin=subprocess.PIPE, stderr=stderr_file, bufsize=0) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
    assert "Traceback" not in stderr.read_text()


def limit_file_size():
    """A `preexec_fn` that simulates a full disk: no file can grow past 100 bytes."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
