"""Renders a self-contained HTML page for each `methods` command."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gatewayd import __version__
from gatewayd.common.templates import create_environment
from gatewayd.lab import plots
from gatewayd.lab.compare import Comparison
from gatewayd.lab.results import Row, Tables
from gatewayd.methods.nn.training import LossCurve

if TYPE_CHECKING:
    from gatewayd.lab.explain import Explanation


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    rows: list[Row] = field(default_factory=list)
    images: list[bytes] = field(default_factory=list)


def build_comparison_sections(comparison: Comparison) -> list[Section]:
    results = comparison.results
    curves = {
        f"{result.method}: {name}": curve
        for result in results
        for name, curve in result.curves.items()
    }
    sections = [
        Section(
            "Scores",
            "Precision, recall, F1 and AUC are macro averages. Times are CPU times.",
            [result.to_row() for result in results],
        ),
        Section("ROC curves", images=[plots.plot_roc(results)]),
        Section(
            "Confusion matrices",
            "Numbers are row counts; the shade is the fraction of the true class.",
            images=[plots.plot_confusion_matrix(result) for result in results],
        ),
        _build_curves_section(curves),
    ]
    for result in results:
        sections += [Section(title, rows=rows) for title, rows in result.get_study_tables().items()]
        if result.method == "xnn":
            image = plots.plot_ridges(comparison.ridges, comparison.features, result.classes)
            text = "Each row is one term: its projection, ridge function and class weights."
            sections.append(Section("xnn: the largest terms", text, images=[image]))
    return sections


def build_repair_sections(tables: Tables, curves: dict[str, LossCurve]) -> list[Section]:
    legend = (
        "The first three figures are the paper's, on bytes in 0..1, against the true payload. "
        "The signal error is a fraction of the attacked signal's range."
    )
    sections = [Section(title, rows=rows) for title, rows in tables.items()]
    return [Section("Errors", legend), *sections, _build_curves_section(curves)]


def build_explanation_sections(explanations: Sequence[Explanation]) -> list[Section]:
    return [
        Section(
            explanation.title,
            images=[
                plots.plot_shap_values(
                    explanation.features, explanation.outputs, explanation.importance
                ),
                plots.plot_lime_weights(explanation.case, explanation.weights),
            ],
        )
        for explanation in explanations
    ]


def _build_curves_section(curves: dict[str, LossCurve]) -> Section:
    return Section(
        "Training curves",
        images=[plots.plot_training_curve(name, curve) for name, curve in curves.items()],
    )


def render_report(title: str, notes: list[str], sections: list[Section]) -> bytes:
    environment = create_environment("gatewayd.lab", ".")
    environment.filters["base64"] = lambda image: b64encode(image).decode()
    page = environment.get_template("report.html").render(
        version=__version__, title=title, notes=notes, sections=sections
    )
    return page.encode(errors="replace")
