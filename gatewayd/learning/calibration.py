"""Calibrates thresholds and enforcement levels by validation on the training traffic."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import permutations
from operator import add

import numpy as np

from gatewayd.learning.fit import UNCALIBRATED_SCORER, fit_model
from gatewayd.learning.layout.inference import Layout
from gatewayd.learning.support import measure_held_out_support, measure_training_failures
from gatewayd.learning.traffic import Traffic
from gatewayd.learning.validation import Attack, ValidationResult, validate_model
from gatewayd.methods import pd_ml, scaling
from gatewayd.methods.nn.arrays import Floats
from gatewayd.model.schema import Model, ScorerParameters

# Bounds on each feature's spread, in the order of FEATURES. The lower bound tolerates features that
# hardly varied; the upper bound keeps a few outliers from masking attacks.
MIN_SPREAD = np.array([0.06, 0.1, 3.0, 2.0, 0.25], np.float32)
MAX_SPREAD = np.array([0.3, 1.0, 7.0, 2.0, 0.5], np.float32)
INSPECTION_QUANTILE = 0.995  # the detailed checks cost about 1 µs per frame
# In spreads; an extra frame or a bad checksum always scores higher.
INSPECTION_THRESHOLD_RANGE = (4.0, 6.0)
SUSPECT_QUANTILE = 0.999  # ignores the rarest clean outliers
SUSPECT_MARGIN = 1.5  # factor of headroom for unseen drives
MIN_SUSPECT_THRESHOLD = 9.0  # in spreads; keeps very regular IDs from alerting on small deviations
MIN_CALIBRATION_FRAMES = 8  # fewer give no usable spread

# An ID with fewer frames in the other fold has no usable model there, so it is not validated.
MIN_FITTED_FRAMES = 5
MAX_DEMOTION_ROUNDS = 4  # a demoted check can expose another one on the same frames


@dataclass(frozen=True)
class Fold:
    """Held-out traffic, and its results under the model of the remaining traffic."""

    traffic: Traffic
    model: Model
    results: list[ValidationResult]


def cross_validate(traffic: Traffic, layouts: list[Layout]) -> list[Fold]:
    """Two-fold cross-validation: evaluate each fold with a model fitted to the other."""
    folds = []
    for held_out, training in permutations(traffic.split_into_folds()):
        model = fit_model(training, layouts)[0]
        folds.append(Fold(held_out, model, validate_model(model, held_out)))
    return folds


def _merge_results(folds: list[Fold]) -> list[ValidationResult]:
    return [reduce(add, results) for results in zip(*(fold.results for fold in folds), strict=True)]


def calibrate_model(model: Model, folds: list[Fold]) -> None:
    """Set each message's scorer, burst limit and enforcement levels."""
    signals_by_message = model.group_signals_by_message()
    for index, result in enumerate(_merge_results(folds)):
        message = model.messages[index]
        message.scorer = _fit_scorer(result.features)
        message.max_burst = round(result.max_burst, 1)
        held_out = [
            (fold.traffic.series[index], fold.results[index])
            for fold in folds
            if fold.model.messages[index].frame_count >= MIN_FITTED_FRAMES
        ]
        supports = measure_held_out_support(folds[0].traffic, held_out, signals_by_message[index])
        for check, support in supports.items():
            message.add_support(check, support)


def demote_harmful_checks(model: Model, traffic: Traffic) -> bool:
    """Replay each recording as a user would, and demote checks until none harms a frame.

    `traffic` may end with series that `model` lacks. Returns whether their frames all passed.
    """
    for _ in range(MAX_DEMOTION_ROUNDS):
        attacks: list[list[Attack]] = [[] for _ in traffic.series]
        for recording in traffic.split_by_recording():
            results = validate_model(model, recording, waits_for_match=True)
            for series_attacks, result in zip(attacks, results, strict=True):
                series_attacks += result.attacks
        failures = [
            (message, check, support)
            for message, series_attacks in zip(model.messages, attacks, strict=False)
            for check, support in measure_training_failures(series_attacks).items()
        ]
        for message, check, support in failures:
            message.add_support(check, support)
        if not failures:
            break
    return not any(attacks[len(model.messages) :])


def _fit_scorer(features: Floats) -> ScorerParameters:
    if len(features) < MIN_CALIBRATION_FRAMES:
        return UNCALIBRATED_SCORER
    detector = pd_ml.fit_detector(features, scaling=scaling.fit_standard_scaler)
    detector = replace(detector, spread=np.clip(features.std(axis=0), MIN_SPREAD, MAX_SPREAD))
    inspection_threshold = detector.calibrate_threshold(features, INSPECTION_QUANTILE).threshold
    threshold = detector.calibrate_threshold(features, SUSPECT_QUANTILE, SUSPECT_MARGIN).threshold
    return ScorerParameters(
        centroid=[round(value, 4) for value in detector.centroid.tolist()],
        spread=[round(value, 4) for value in detector.spread.tolist()],
        inspection_threshold=round(
            float(np.clip(inspection_threshold, *INSPECTION_THRESHOLD_RANGE)), 2
        ),
        threshold=round(max(threshold, MIN_SUSPECT_THRESHOLD), 2),
    )
