"""Loads a CAN database with cantools: DBC, ARXML, KCD or SYM, whatever the file's name."""

import hashlib
import logging
import re
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
from cantools.database import Database

from gatewayd.common.errors import UserError
from gatewayd.common.files import read_limited
from gatewayd.learning.dbc.recovery import Statement, parse_dbc, parse_sym

MAX_DATABASE_BYTES = 128 << 20  # an ARXML extract of one bus has tens of megabytes
MAX_DBC_BYTES = 16 << 20  # also for SYM; the largest public DBCs are under 1 MB

_XML_ROOT = re.compile(r"\s*<.*?\b(AUTOSAR|NetworkDefinition)\b", re.DOTALL)
_SYM_SIGNATURE = re.compile(r"^[ \t]*FormatVersion=", re.MULTILINE)
_DBC_SIGNATURE = re.compile(r"^[ \t]*(BO_\s|BU_\s?:)", re.MULTILINE)


@dataclass(frozen=True)
class Dbc:
    database: Database
    skipped: list[str]  # warnings for the user
    channel: str | None = None  # None is every channel
    file_name: str = ""
    sha256: str = ""


def load_dbc(path: Path, encoding: str | None = None, channel: str | None = None) -> Dbc:
    """Without `encoding`, the file may be UTF-8, UTF-16 or Windows-1252."""
    content = read_limited(path, MAX_DATABASE_BYTES, "a CAN database")
    text = _decode_text(content, encoding, path)
    logging.getLogger("cantools").setLevel(logging.ERROR)  # it warns of every duplicate name
    try:
        database, rejected = _parse_database(re.sub(r"\r\r?\n|\r", "\n", text), path)
    except UserError:
        raise
    except Exception as error:  # cantools raises arbitrary types on malformed input
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"{path}: cantools cannot read it ({cause}); export it again") from error
    skipped = [
        f"{path}: skipped line {line}, which cantools refuses: {text.strip()[:60]!r}"
        for line, text in rejected
    ]
    if not database.messages:
        skipped.append(f"{path} has no messages")
    return Dbc(database, skipped, channel, path.name, hashlib.sha256(content).hexdigest())


def _decode_text(content: bytes, encoding: str | None, path: Path) -> str:
    if encoding:
        try:
            return content.decode(encoding).removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise UserError(f"{path}: {error}; pass another --dbc-encoding") from None
    match = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0
    ).best()
    if match is None:
        raise UserError(
            f"{path} is not UTF-8, UTF-16 or Windows-1252 text; name its encoding, as in "
            "--dbc-encoding gbk"
        )
    return str(match)


def _parse_database(text: str, path: Path) -> tuple[Database, list[Statement]]:
    if root := _XML_ROOT.match(text):
        database = Database(strict=False)
        add_text = database.add_arxml_string if root[1] == "AUTOSAR" else database.add_kcd_string
        add_text(text.lstrip())
        return database, []
    if len(text) > MAX_DBC_BYTES:
        raise UserError(f"{path} exceeds the limit of {MAX_DBC_BYTES >> 20} MiB; export one bus")
    if _SYM_SIGNATURE.search(text):
        return parse_sym(text, path)
    if _DBC_SIGNATURE.search(text):
        return parse_dbc(text, path)
    raise UserError(f"{path} is not a DBC, ARXML, KCD or SYM file")
