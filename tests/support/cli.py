"""Runs gatewayd as a user does."""

import subprocess
import sys

# -P keeps the checkout off the path, so that the installed package is the one under test.
GATEWAYD_COMMAND = [sys.executable, "-P", "-m", "gatewayd"]


def run_gatewayd(*arguments, check=True, **options):
    command = [*GATEWAYD_COMMAND, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert not check or result.returncode == 0, result.stderr
    return result
