"""Encodes a stream of incidents as CSV, JSON Lines or OCSF findings."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from gatewayd.cloud.export.documents import describe_incident
from gatewayd.cloud.export.ocsf import build_finding
from gatewayd.cloud.store.bulk import replace_nul
from gatewayd.cloud.store.incidents import Incident

ExportFormat = Literal["csv", "jsonl", "ocsf"]

CHUNK_ROWS = 500
CSV_COLUMNS = (
    "received_utc", "vehicle", "incident", "class", "severity", "state", "source", "targets",
    "finding", "summary", "mode", "action", "count", "duration_seconds", "model", "campaign",
    "acknowledged_by", "corrected_by", "signal", "false_value", "true_value", "unit",
)  # fmt: skip
# Depending on its locale, a spreadsheet also starts a cell after a semicolon, tab or line break.
FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def encode_incidents(incidents: Iterable[Incident], export_format: ExportFormat) -> Iterator[bytes]:
    if export_format == "csv":
        yield codecs.BOM_UTF8 + _encode_csv([CSV_COLUMNS])  # without the BOM, Excel assumes ANSI
    for chunk in itertools.batched(incidents, CHUNK_ROWS, strict=False):
        if export_format == "csv":
            yield _encode_csv(map(_build_csv_row, chunk))
        else:
            convert = build_finding if export_format == "ocsf" else describe_incident
            yield msgspec.json.Encoder().encode_lines(map(convert, chunk))


def _build_csv_row(incident: Incident) -> list[object]:
    document, event = describe_incident(incident), incident.event
    signal = event.signal
    prefix = "0x" if event.source == "can" else ""  # a spreadsheet reads the ID 1E3 as 1000
    values = (
        f"{document.received:%F %T}", incident.vehicle, incident.incident, incident.label,
        incident.severity, document.state, event.source,
        " ".join(prefix + target.id for target in event.targets), event.finding, event.summary,
        event.mode, event.action, event.count, event.duration, event.model, document.campaign,
        document.acknowledged_by, document.corrected_by,
        *((signal.name, signal.observed, signal.expected, signal.unit) if signal else [None] * 4),
    )  # fmt: skip
    return [_escape_formulas(value) if isinstance(value, str) else value for value in values]


def _escape_formulas(text: str) -> str:
    return FORMULA_START.sub(r"\1'", replace_nul(text))


def _encode_csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
