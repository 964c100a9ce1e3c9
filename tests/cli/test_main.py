"""The command line as a whole."""

import signal
import subprocess
import sys

import pytest
from support.cli import run_gatewayd

# Raises a signal at the moment when a given module is first imported.
SIGNAL_DURING_IMPORT = """
import signal, sys
from gatewayd.cli.main import main

module_name, signal_number = sys.argv.pop(1), int(sys.argv.pop(1))

def audit(event, arguments):
    if event == "import" and arguments[0] == module_name:
        signal.raise_signal(signal_number)

sys.addaudithook(audit)
main()
"""


def run_with_signal(module_name, signal_number, *arguments):
    command = [sys.executable, "-P", "-c", SIGNAL_DURING_IMPORT, module_name, str(signal_number)]
    return subprocess.run([*command, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("arguments", [("replay", "drive.log"), ("drive.log",)])
def test_unknown_command_suggests_the_replay_option(arguments):
    result = run_gatewayd(*arguments, check=False)
    assert result.returncode == 2
    assert "gatewayd --replay LOG" in result.stderr


@pytest.mark.parametrize("module_name", ["click", "gatewayd.cli.run", "numpy"])
def test_interrupt_during_imports_exits_without_a_traceback(module_name):
    result = run_with_signal(module_name, signal.SIGINT, "simulate")
    assert result.returncode != 0
    assert "Traceback" not in result.stderr


def test_hangup_during_imports_ends_a_subcommand():
    assert run_with_signal("click", signal.SIGHUP, "simulate").returncode == -signal.SIGHUP
