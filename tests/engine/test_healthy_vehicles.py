"""No frame of a healthy vehicle is harmed, whatever its model was learned from."""

from collections import Counter

import pytest
from support.engine import evaluate_frames
from support.vehicles import learn_from_frames

from gatewayd.frames.frame import format_can_id
from gatewayd.logs.reader import open_log
from gatewayd.sim.disturbances import lost_frames
from gatewayd.sim.healthy.vehicle import assign_sender_ids, simulate_healthy_drive

LEARNING_SECONDS = (10, 20, 45, 10, 120, 35, 300)
EPISODE_PROBABILITIES = (0.0, 0.5, 0.0)  # of each rare behaviour, in the learning log
LOSS_RATIOS = (0.0, 0.0, 0.0, 0.6, 0.0)  # of the learning log's frames
REPLAY_SECONDS = 15
QUICK_SEEDS, SOAK_SEEDS = range(4), range(4, 35)


def count_harmed_frames(model, frames, vehicle_seed):
    """Return the counts by behaviour (or ID) and reason."""
    names = {can_id: name for name, can_id in assign_sender_ids(vehicle_seed).items()}
    return Counter(
        (names.get(frame.can_id) or format_can_id(frame.can_id), reason.name)
        for frame, _, _, reason, *_ in evaluate_frames(model, frames).stopped
    )


@pytest.mark.parametrize(
    "seed", [*QUICK_SEEDS, *(pytest.param(seed, marks=pytest.mark.soak) for seed in SOAK_SEEDS)]
)
def test_healthy_vehicle_is_unharmed_after_any_learning_log(seed):
    seconds, probability, loss_ratio = (
        choices[seed % len(choices)]
        for choices in (LEARNING_SECONDS, EPISODE_PROBABILITIES, LOSS_RATIOS)
    )
    log = simulate_healthy_drive(seconds, seed, 2 * seed, episode_probability=probability)
    model = learn_from_frames(lost_frames(log, 0, loss_ratio))
    assert model.notes == []
    drive = simulate_healthy_drive(REPLAY_SECONDS, seed, 2 * seed + 1)
    assert count_harmed_frames(model, drive, seed) == {}


def test_healthy_sample_cases_pass_unchanged(real_data):
    learning_logs = sorted(real_data.glob("cases/healthy/*.learn.log.gz"))
    assert learning_logs
    for path in learning_logs:
        model = learn_from_frames(read_frames(path))
        frames = read_frames(path.with_name(path.name.replace(".learn", "")))
        assert evaluate_frames(model, frames).stopped == [], path.name


def read_frames(path):
    with open_log(path) as log:
        return [frame for batch in log for frame in batch]
