"""The criteria of readiness for protect mode, and what a result supports."""

import math
from statistics import fmean

from gatewayd.evaluation.tally import Tally, sum_tallies

# The attacks that decide readiness. Each kind has equal weight, or flood frames would dominate.
REQUIRED_KINDS = ("flood", "fuzz", "spoof", "flam", "replay")
MIN_STOPPED_RATIO = 0.9
MAX_HARM_PER_MILLION = 3000  # genuine frames, under those attacks
MIN_HELD_OUT_MINUTES = 30.0  # without harm, this bounds the rate at 6 episodes an hour
MIN_MOVING_SIGNAL_RATIO = 0.25  # of the model's signals; fewer suggest a parked vehicle
CONFIDENCE = 0.95


def find_objections(clean: Tally, required: list[Tally]) -> list[str]:
    """Describes each result that fails. `required` has a tally per required kind."""
    objections = []
    if clean.mismatched_channels:
        channels = ", ".join(sorted(set(clean.mismatched_channels)))
        objections.append(
            f"model-mismatch: the traffic on {channels} does not match the model (another vehicle"
            " or bus?), so the learned checks are off"
        )
    if clean.harmed:
        objections.append(f"{clean.harmed:,} frames of clean traffic would be dropped or modified")
    stopped_ratio = fmean(tally.stopped / tally.injected for tally in required if tally.injected)
    if stopped_ratio < MIN_STOPPED_RATIO:
        objections.append(
            f"{stopped_ratio:.1%} of common attacks is stopped (minimum {MIN_STOPPED_RATIO:.0%})"
        )
    harm_per_million = sum_tallies(required).harm_per_million or 0
    if harm_per_million > MAX_HARM_PER_MILLION:
        objections.append(
            f"under common attacks {harm_per_million:,.0f} genuine frames per million are harmed"
            f" (maximum {MAX_HARM_PER_MILLION:,})"
        )
    return objections


def find_data_objections(
    held_out_seconds: float, moving_signal_ratio: float, min_minutes: float
) -> list[str]:
    """Describes why the logs cannot establish readiness, whatever the results."""
    if not held_out_seconds:
        return ["every log is the model's training data"]
    objections = []
    if held_out_seconds < 60 * min_minutes:
        objections.append(
            f"only {format_duration(held_out_seconds)} of held-out traffic"
            f" (minimum {min_minutes:g} minutes)"
        )
    if moving_signal_ratio < MIN_MOVING_SIGNAL_RATIO:
        objections.append(
            f"only {moving_signal_ratio:.0%} of the model's signals moved, as in a parked vehicle"
            f" (minimum {MIN_MOVING_SIGNAL_RATIO:.0%})"
        )
    return objections


def describe_evidence(clean: Tally, held_out_seconds: float) -> str:
    """The bound is the upper confidence limit of a Poisson rate after no event."""
    if not held_out_seconds:
        return "none, because results on training data do not predict other drives"
    if clean.mismatched_channels:
        return "none, because the model does not match the traffic"
    duration, hours = format_duration(held_out_seconds), held_out_seconds / 3600
    if clean.harmed:
        episode_count = max(clean.false_alarms, 1)
        return (
            f"{clean.harmed:,} frames harmed in {episode_count:,} episode(s) in {duration}:"
            f" {episode_count / hours:,.1f} episodes an hour"
        )
    bound = math.ceil(10 * -math.log(1 - CONFIDENCE) / hours) / 10
    return f"no harm in {duration}: under {bound:,g} episodes an hour at {100 * CONFIDENCE:g} %"


def recommend_next_step(clean: Tally, is_data_sufficient: bool, missing_seconds: float) -> str:
    """For a vehicle that is not ready. `missing_seconds` is of recorded traffic."""
    if clean.mismatched_channels:
        return "learn a model from logs of this vehicle and bus"
    if clean.harmed:
        return "learn again with these logs included, then evaluate a new drive"
    if is_data_sufficient:
        return "learn from more driving; `gatewayd inspect` shows what each check lacks"
    minute_count = math.ceil(missing_seconds / 60)
    amount = f"{minute_count} more minutes" if minute_count > 1 else "a few more minutes"
    return (
        f"record {amount} of driving on another day, with starting, town and fast roads, reversing"
        " and parking; evaluate all the logs together, without learning from the new one"
    )


def format_duration(seconds: float) -> str:
    """Rounds down, so that a duration below a minimum never reads as equal to it."""
    return f"{int(seconds)} s" if seconds < 120 else f"{int(seconds / 60)} minutes"
