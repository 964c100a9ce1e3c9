"""Renders an evaluation as one self-contained page, for an audit."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from gatewayd import __version__
from gatewayd.common.templates import create_environment
from gatewayd.evaluation import requirements
from gatewayd.evaluation.readiness import Evaluation
from gatewayd.learning.provenance import list_recording_records
from gatewayd.learning.summary import describe_model
from gatewayd.model.schema import Model


def render_audit_page(evaluation: Evaluation, model: Model) -> bytes:
    environment = create_environment("gatewayd.evaluation.report", ".")
    environment.filters |= {"format_cell": _format_cell, "to_records": _to_records}
    page = environment.get_template("audit.html").render(
        version=__version__,
        date=datetime.now(UTC).date().isoformat(),
        evaluation=evaluation,
        provenance=model.provenance,
        recordings=list_recording_records(model.provenance),
        summary=describe_model(model),
        requirements=requirements,
    )
    return page.encode(errors="replace")


def _to_records(rows: Sequence[Any]) -> list[dict[str, Any]]:
    return [asdict(row) for row in rows]


def _format_cell(cell: str | float | None) -> str:
    if cell is None or isinstance(cell, str):
        return cell or "\N{EN DASH}"
    return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.4g}"
