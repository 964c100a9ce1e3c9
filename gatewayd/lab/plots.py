"""The reports' figures, each as a PNG."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from gatewayd.lab.results import Result
from gatewayd.methods.nn.arrays import Floats
from gatewayd.methods.nn.training import LossCurve
from gatewayd.methods.xnn import Ridge

DOTS_PER_INCH = 150
MAX_LABEL_LENGTH = 32
MAX_SHOWN_RIDGES, MAX_SHOWN_WEIGHTS = 5, 7
MAX_ANNOTATED_CLASSES = 20  # with more, the counts do not fit in the cells
_PALETTE = matplotlib.colormaps["tab20"](range(20))
COLOURS = [tuple(colour) for colour in (*_PALETTE[::2], *_PALETTE[1::2])]

STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # a name from the user's file is not parsed as TeX
}
apply_style = matplotlib.rc_context(STYLE)


def _encode_png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=DOTS_PER_INCH)
    return image.getvalue()


def _truncate_labels(names: Sequence[str]) -> list[str]:
    return [
        name if len(name) <= MAX_LABEL_LENGTH else f"{name[:MAX_LABEL_LENGTH]}…" for name in names
    ]


@apply_style
def plot_roc(results: Sequence[Result]) -> bytes:
    figure = Figure((10, 4))
    full_axes, zoomed_axes = figure.subplots(1, 2)
    for axes, max_rate in ((full_axes, 1.0), (zoomed_axes, 0.1)):
        for result in results:
            axes.plot(*np.reshape(result.roc, (-1, 2)).T, label=result.method, linewidth=1.2)
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.set(xlabel="false positive rate", xlim=(-max_rate / 100, max_rate), ylim=(0, 1.01))
    full_axes.set(title="Any attack against normal", ylabel="true positive rate")
    zoomed_axes.set(title="False positive rate up to 0.1")
    zoomed_axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return _encode_png(figure)


@apply_style
def plot_confusion_matrix(result: Result) -> bytes:
    counts, names = np.array(result.confusion), _truncate_labels(result.classes)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    size_inches = 2.2 if len(names) == 2 else min(2 + 0.3 * len(names), 10)
    figure = Figure((size_inches + 0.2, size_inches))
    axes = figure.subplots()
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    axes.set(title=result.method, xlabel="predicted", ylabel="true")
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    for row, column in np.argwhere(counts).tolist() if len(names) <= MAX_ANNOTATED_CLASSES else ():
        text_colour = "white" if fractions[row, column] > 0.6 else "black"
        label = str(counts[row, column])
        axes.text(column, row, label, ha="center", va="center", color=text_colour, size=6.5)
    return _encode_png(figure)


@apply_style
def plot_training_curve(title: str, curve: LossCurve) -> bytes:
    figure = Figure((3.2, 2.2))
    axes = figure.subplots()
    epochs = range(1, len(curve.training) + 1)
    marker = "." if len(epochs) < 10 else ""
    axes.plot(epochs, curve.training, marker=marker, label="training")
    axes.plot(epochs, curve.validation, marker=marker, label="validation")
    axes.set(title=title, xlabel="epoch", ylabel="loss")
    axes.locator_params("x", integer=True)
    axes.legend()
    return _encode_png(figure)


def _draw_signed_bars(axes: Axes, names: Sequence[str], weights: Floats, max_count: int) -> None:
    order = np.argsort(-np.abs(weights))[:max_count]
    colours = [COLOURS[0] if weight > 0 else COLOURS[1] for weight in weights[order]]
    axes.barh(range(len(order)), weights[order], color=colours)
    axes.set_yticks(range(len(order)), _truncate_labels([names[index] for index in order]))
    axes.axvline(0, color="grey", linewidth=0.6)
    axes.invert_yaxis()


@apply_style
def plot_ridges(ridges: Sequence[Ridge], features: list[str], classes: list[str]) -> bytes:
    ridges = ridges[:MAX_SHOWN_RIDGES]
    figure = Figure((10, 1.7 * len(ridges)))
    for ridge, row in zip(ridges, figure.subplots(len(ridges), 3, squeeze=False), strict=True):
        _draw_signed_bars(row[0], features, ridge.projection, MAX_SHOWN_WEIGHTS)
        row[1].plot(ridge.inputs, ridge.outputs)
        _draw_signed_bars(row[2], classes, ridge.class_weights, MAX_SHOWN_WEIGHTS)
        row[0].set(title="projection")
        row[1].set(title=f"ridge function: {ridge.variance_ratio:.0%} of the variance")
        row[2].set(title="weight in each class's score")
    return _encode_png(figure)


@apply_style
def plot_shap_values(features: list[str], outputs: list[str], importance: Floats) -> bytes:
    figure = Figure((6, 1.2 + 0.2 * max(len(features), len(outputs))))
    axes = figure.subplots()
    starts = importance.cumsum(axis=1) - importance
    for name, magnitudes, left in zip(
        _truncate_labels(outputs), importance.T, starts.T, strict=True
    ):
        axes.barh(range(len(features)), magnitudes, left=left, label=name)
    axes.set_yticks(range(len(features)), _truncate_labels(features))
    axes.invert_yaxis()
    axes.set(title="SHAP", xlabel="mean effect on each output")
    figure.legend(loc="outside right upper")
    return _encode_png(figure)


@apply_style
def plot_lime_weights(case: str, weights: list[tuple[str, float]]) -> bytes:
    figure = Figure((4.6, 1.2 + 0.2 * len(weights)))
    axes = figure.subplots()
    values = np.array([weight for _, weight in weights], np.float32)
    _draw_signed_bars(axes, [name for name, _ in weights], values, len(weights))
    figure.suptitle(f"LIME: {case}", size=9, wrap=True)
    axes.set(xlabel="effect of one standard deviation")
    return _encode_png(figure)
