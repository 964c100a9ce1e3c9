"""The learning pipeline, from clean recordings to a model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gatewayd import __version__
from gatewayd.common.errors import UserError
from gatewayd.common.progress import Progress, ignore_progress
from gatewayd.learning.calibration import (
    calibrate_model,
    cross_validate,
    demote_harmful_checks,
)
from gatewayd.learning.estimators.repair import ChangeSamples, train_repair_network
from gatewayd.learning.estimators.resampling import SignalGrid
from gatewayd.learning.estimators.timing import learn_timing
from gatewayd.learning.fit import fit_model
from gatewayd.learning.intrusions import (
    Intrusion,
    find_bus_attacks,
    find_message_attacks,
    merge_intrusions,
)
from gatewayd.learning.layout.inference import Layout, infer_layout
from gatewayd.learning.provenance import describe_recordings
from gatewayd.learning.recording import Recording
from gatewayd.learning.traffic import Series, Traffic, collect_traffic
from gatewayd.model.repair_network import OnnxRepairNetwork
from gatewayd.model.schema import Model, Provenance

if TYPE_CHECKING:
    from gatewayd.learning.dbc.loader import Dbc

MIN_TRAFFIC_SECONDS = 0.5  # less shows too few periods of any ID
MIN_TRAFFIC_FRAMES = 100  # fewer cannot be split for cross-validation
MIN_FRAMES_PER_ID = 3  # a rarer ID stays unknown, and is forwarded
MAX_MESSAGES = 4096  # the busiest vehicles have a few hundred
MIN_CLEAN_RATIO = 0.25  # of the logs' duration; with less, the remainder is not trusted
SEED = 0


class InsufficientTrafficError(UserError):
    """There is too little traffic to learn from."""


class ContaminatedTrafficError(UserError):
    """The logs are mostly a flood or fuzzing."""


def learn_model(
    recordings: Iterable[Recording],
    progress: Progress = ignore_progress,
    dbcs: Sequence[Dbc] = (),
    is_trusted: bool = False,
) -> Model:
    """Unless `is_trusted`, spans with structural evidence of an attack are excluded."""
    all_traffic = collect_traffic(recordings, progress)
    _require_enough_traffic(all_traffic)
    progress("looking for attacks", 0)
    intrusions = [] if is_trusted else find_bus_attacks(all_traffic)
    seeks_intruders, min_frame_count = not is_trusted, MIN_FRAMES_PER_ID
    while True:
        clean_traffic = _remove_intrusions(all_traffic, intrusions)
        traffic, rare_series = _separate_rare_ids(clean_traffic, min_frame_count)
        layouts, notes = _infer_layouts(traffic, dbcs, progress)
        progress("cross-validating", 0)
        folds = cross_validate(traffic, layouts)
        if seeks_intruders:
            seeks_intruders = False
            if message_attacks := find_message_attacks(traffic, folds):
                intrusions += message_attacks
                continue
        progress("cross-validating", 2 / 3)
        model, grid = fit_model(traffic, layouts)
        calibrate_model(model, folds)
        if traffic.timed:
            _train_repair_networks(model, grid, progress)
        progress("replaying the logs", 0)
        if demote_harmful_checks(model, replace(traffic, series=traffic.series + rare_series)):
            model.notes = _build_notes(all_traffic, intrusions) + notes
            model.provenance = Provenance(
                release=__version__,
                recordings=describe_recordings(all_traffic),
                databases={dbc.file_name: dbc.sha256 for dbc in dbcs},
                is_trusted=is_trusted,
            )
            return model
        min_frame_count = 1  # the rare IDs would be dropped as fuzzing, so they must be known


def _require_enough_traffic(traffic: Traffic) -> None:
    frame_count = sum(len(series) for series in traffic.series if len(series) >= MIN_FRAMES_PER_ID)
    is_too_short = traffic.timed and traffic.seconds < MIN_TRAFFIC_SECONDS
    if frame_count < MIN_TRAFFIC_FRAMES or is_too_short:
        names = ", ".join(dict.fromkeys(segment.name for segment in traffic.segments))
        duration_text = f" in {traffic.seconds:.1f} s" * traffic.timed
        raise InsufficientTrafficError(
            f"{names or 'the input'}: {frame_count} usable frames{duration_text} are too few to"
            " learn from; record a few minutes of driving"
        )


def _remove_intrusions(all_traffic: Traffic, intrusions: list[Intrusion]) -> Traffic:
    traffic = all_traffic.exclude_spans([intrusion.span for intrusion in intrusions])
    min_seconds = max(MIN_CLEAN_RATIO * all_traffic.seconds, MIN_TRAFFIC_SECONDS)
    if intrusions and traffic.seconds < min_seconds:
        first = merge_intrusions(intrusions)[0]
        raise ContaminatedTrafficError(
            f"{all_traffic.describe_span(first.span)} holds {first.description},"
            " and too little else is left; learn from a clean recording, or pass --trust if"
            " this is the vehicle's own traffic"
        )
    return traffic


def _separate_rare_ids(traffic: Traffic, min_frame_count: int) -> tuple[Traffic, list[Series]]:
    """Return the traffic to fit, sorted by ID, and the series with too few frames."""
    series = [item for item in traffic.series if len(item) >= min_frame_count]
    if len(series) > MAX_MESSAGES:
        raise ContaminatedTrafficError(
            f"the logs hold {len(series)} IDs and a model at most {MAX_MESSAGES};"
            " learn from a recording without fuzzing"
        )
    rare_series = [item for item in traffic.series if 0 < len(item) < min_frame_count]
    traffic = replace(traffic, series=sorted(series, key=lambda item: (item.can_id, item.channel)))
    _require_enough_traffic(traffic)
    return traffic, rare_series


def _infer_layouts(
    traffic: Traffic, dbcs: Sequence[Dbc], progress: Progress
) -> tuple[list[Layout], list[str]]:
    dbc_layouts = None
    if dbcs:
        from gatewayd.learning.dbc.layouts import DbcLayouts

        dbc_layouts = DbcLayouts(dbcs, traffic.channels)
    build_layout = dbc_layouts.build_layout if dbc_layouts else infer_layout
    layouts: list[Layout] = []
    for series in traffic.series:
        progress("finding fields", len(layouts) / len(traffic.series))
        layouts.append(build_layout(series, learn_timing(series, traffic.timed)))
    return layouts, dbc_layouts.get_notes() if dbc_layouts else []


def _train_repair_networks(model: Model, grid: SignalGrid, progress: Progress) -> None:
    rng = np.random.default_rng(SEED)
    samples = ChangeSamples.from_grid(grid, rng)
    for message_index, message in enumerate(model.messages):
        progress("training repair networks", message_index / len(model.messages))
        signal_indices = [
            index
            for index, signal in enumerate(model.signals)
            if signal.message_index == message_index
        ]
        if (
            signal_indices
            and not message.opaque
            and (trained := train_repair_network(samples, signal_indices, rng))
        ):
            message.repair, onnx = trained
            model.repair_networks[message_index] = OnnxRepairNetwork(onnx)


def _build_notes(traffic: Traffic, intrusions: list[Intrusion]) -> list[str]:
    """Notes are stored in the model, so their wording affects its digest."""
    notes = [
        f"{traffic.describe_span(intrusion.span)} looks attacked"
        f" ({intrusion.description}), and was left out; --trust keeps it"
        for intrusion in merge_intrusions(intrusions)
    ]
    if traffic.labelled_count:
        notes.append(f"{traffic.labelled_count} frames labelled as attacks were left out")
    if not traffic.timed:
        notes.append("the logs have no usable times, so the model has no timing evidence")
    return notes
