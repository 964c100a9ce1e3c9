"""Lays out evidence for a page: signal and activity plots, differing bytes and features."""

from typing import NamedTuple

from gatewayd.cloud.store.campaigns import Activity
from gatewayd.common.axis import Axis, Tick
from gatewayd.telemetry.events import Event, Series
from gatewayd.telemetry.features import FEATURES

# The plot's frame, within an SVG 640 wide and 220 high.
LEFT, RIGHT, TOP, BOTTOM = 56, 620, 10, 195

MIN_BAR_HEIGHT = 4  # percent: one incident stays visible beside thousands

type Point = tuple[float, float]


class Plot(NamedTuple):
    forged: list[Point]
    repaired: list[Point]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    frame: tuple[int, int, int] = (LEFT, RIGHT, BOTTOM)


def lay_out_plot(series: Series) -> Plot:
    x = Axis(series.offsets, LEFT, RIGHT)
    y = Axis(series.forged + series.repaired, BOTTOM, TOP)
    forged, repaired = (
        [
            (x.get_coordinate(at), y.get_coordinate(value))
            for at, value in zip(series.offsets, values, strict=True)
        ]
        for values in (series.forged, series.repaired)
    )
    return Plot(forged, repaired, x.get_ticks(), y.get_ticks())


class Bar(NamedTuple):
    position: int
    height: float  # as a percentage of the tallest
    start_time: int
    incident_count: int


def lay_out_bars(activity: Activity) -> list[Bar]:
    start_time, seconds, counts = activity
    peak = max(counts)
    return [
        Bar(
            index,
            max(round(100 * count / peak), MIN_BAR_HEIGHT),
            start_time + index * seconds,
            count,
        )
        for index, count in enumerate(counts)
        if count
    ]


def get_feature_values(event: Event) -> dict[str, float]:
    """Returns a CAN event's features, keyed by description. A flow's features are only weights."""
    if event.source != "can":
        return {}
    return {description: event.features.get(name, 0) for name, description in FEATURES.items()}


def diff_bytes(payload: str, other: str | None) -> list[tuple[str, bool]]:
    """Returns each byte in hex, and whether it differs in the other payload, if there is one."""
    return [
        (payload[i : i + 2], other is not None and payload[i : i + 2] != other[i : i + 2])
        for i in range(0, len(payload), 2)
    ]
