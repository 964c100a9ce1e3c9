"""Protects the user's files from outputs whose path the user did not specify."""

import re
from pathlib import Path

from gatewayd.common.errors import UserError

MAX_HEADER_BYTES = 1 << 16  # a page's title can list many input files
# The title of a replay report, or the version line of a `methods` report, in every release.
_REPORT_SIGNATURE = re.compile(r" · gatewayd</title>|</h1>\n<p>gatewayd \d".encode())


def is_report_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _REPORT_SIGNATURE.search(file.read(MAX_HEADER_BYTES)) is not None


def check_default_output(path: Path, is_own_output: bool, option: str) -> None:
    """Raises UserError if `path` exists and is not an earlier output. `option` overrides `path`."""
    if path.exists() and not is_own_output:
        raise UserError(
            f"{path} exists and was not written by gatewayd; move it, or set another {option}"
        )
