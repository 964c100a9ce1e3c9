import json
import os
import pty
import subprocess
import sys
from datetime import datetime
from pathlib import Path

from gatewayd.common.logging import log_message


def test_redirected_log_line_is_json_with_level_event_and_timestamp(capsys):
    log_message("info", "done", path=Path("drive.log"), frames=3)
    line = json.loads(capsys.readouterr().err)
    assert datetime.fromisoformat(line.pop("timestamp")).tzname() == "UTC"
    assert "drive.log" in line.pop("path")
    assert line == {"level": "info", "event": "done", "frames": 3}


def test_terminal_log_line_escapes_control_characters():
    code = (
        "from gatewayd.common.logging import log_message\n"
        "log_message('warning', 'odd \\x1b[2J', side='\\x07')"
    )
    controller, terminal = pty.openpty()
    environment = os.environ | {"NO_COLOR": "1"}
    subprocess.run([sys.executable, "-P", "-c", code], stderr=terminal, env=environment, check=True)
    assert os.read(controller, 1000).split() == b"[warning ] odd ?[2J side=?".split()
    os.close(controller)
    os.close(terminal)
