"""The bandwidth budget delays and abridges suspect incidents, and discards none."""

from pathlib import Path
from random import Random

import pytest
from support.reports import make_event

from gatewayd.telemetry.events import Sample
from gatewayd.telemetry.fault_log import FaultLog
from gatewayd.telemetry.uplink.budget import BYTES_PER_MINUTE, BandwidthBudget
from gatewayd.telemetry.uplink.spool import Spool

SAMPLES = [Sample(0.0, "100", "pass", "00" * 64, None, "11" * 64)] * 4


@pytest.fixture
def open_budget(tmp_path):
    def open_spool_and_budget(max_bytes=10**8):
        spool = Spool(Path(tmp_path, "spool.sqlite"), max_bytes, FaultLog(lambda *_: None))
        spool._database.execute("PRAGMA synchronous = OFF")  # for speed
        return spool, BandwidthBudget(spool, 0.0)

    return open_spool_and_budget


def make_incident(name, began, duration=2.0, severity="suspect", **fields):
    fields |= {"began": began, "severity": severity, "samples": SAMPLES, "summary": "x" * 200}
    return [
        make_event(name, 0, "start", duration=0.0, **fields),
        make_event(name, 1, "end", duration=duration, **fields),
    ]


def make_suspects(start, stop):
    return [make_incident(f"n{second}", second) for second in range(start, stop, 5)]


def submit_incidents(budget, *incidents):
    """Return the released event IDs. As in a replay, only the log's clock advances."""
    events = [event for incident in incidents for event in incident]
    events.sort(key=lambda event: event.began + event.duration)
    return [event_id for event in events for event_id in budget.submit_event(event, 0.0)]


def release_for_minutes(budget, minute_count):
    minutes = range(minute_count)
    return [event_id for minute in minutes for event_id in budget.release_affordable(60 * minute)]


@pytest.mark.parametrize("seed", range(20))
def test_random_suspects_stay_within_budget_and_all_arrive_after_a_restart(open_budget, seed):
    random, (spool, budget) = Random(seed), open_budget()
    seconds, count = random.choice([20, 100, 3000]), random.choice([3, 30, 300])
    incidents = [
        make_incident(f"n{index}", random.uniform(0, seconds), random.expovariate(10 / seconds))
        for index in range(count)
    ]
    released_ids = submit_incidents(budget, *incidents)
    minutes = max(end.began + end.duration for _, end in incidents) / 60
    released_bytes = sum(len(spool.read_body(event_id)) for event_id in released_ids)
    assert 0 < released_bytes < BYTES_PER_MINUTE * max(minutes, 1)
    assert all(end.id in released_ids for start, end in incidents if start.id in released_ids)
    assert len(spool.delayed_ids) <= budget.delayed_incident_total <= count

    spool, budget = open_budget()
    released_ids += release_for_minutes(budget, count + 2)
    assert not spool.delayed_ids
    assert len(released_ids) == len(set(released_ids))
    assert {end.id for _, end in incidents} <= set(released_ids)


def test_suspect_is_released_unabridged_when_credit_suffices(open_budget):
    spool, budget = open_budget()
    start, end = make_incident("rare", 5000)
    assert budget.submit_event(start, 600.0) == [start.id]
    assert budget.submit_event(end, 605.0) == [end.id]
    assert [spool.read_event(start.id), spool.read_event(end.id)] == [start, end]
    assert budget.delayed_incident_total == 0


def test_attack_is_released_with_the_suspects_within_a_minute_of_it(open_budget):
    spool, budget = open_budget()
    attack, nearby = make_incident("attack", 301, severity="attack"), make_suspects(250, 350)
    distant = make_suspects(0, 200) + make_suspects(400, 600)
    released_ids = submit_incidents(budget, attack, *nearby, *distant)
    assert {event.id for event in attack} | {end.id for _, end in nearby} <= set(released_ids)
    assert len(spool.delayed_ids) > 40


def test_suspension_overdraws_while_an_open_suspect_waits_for_credit(open_budget):
    _, budget = open_budget()
    submit_incidents(budget, *make_suspects(0, 20))
    assert not budget.submit_event(make_incident("drift", 20, finding="drift")[0], 0.0)
    assert budget.submit_event(make_incident("ecu", 20, finding="suspension")[0], 0.0) == ["ecu-0"]
    assert "drift-0" in release_for_minutes(budget, 10)


def test_suspension_overdraft_is_limited(open_budget):
    incidents = [make_incident(f"n{index}", 0, finding="suspension") for index in range(500)]
    assert 10 < len(submit_incidents(open_budget()[1], *incidents)) < 200


@pytest.mark.parametrize("fields", [{"source": "flow"}, {"finding": "model-mismatch"}])
def test_flow_and_model_mismatch_events_bypass_the_budget(open_budget, fields):
    incidents = [make_incident(f"n{index}", 0, **fields) for index in range(50)]
    assert len(submit_incidents(open_budget()[1], *incidents)) == 100


def test_full_spool_sheds_and_counts_delayed_suspects_before_an_attack(open_budget):
    spool, budget = open_budget(max_bytes=40_000)
    attack = make_incident("attack", 0, severity="attack")
    suspects = [make_incident(f"n{index}", 100 + index / 10, 0.01) for index in range(200)]
    submit_incidents(budget, attack, *suspects)
    assert {event.id for event in attack} <= spool.event_ids.keys()
    missing_count = sum(end.id not in spool.event_ids for _, end in suspects)
    assert spool.shed_count >= missing_count > 100
    assert len(budget._release_heap) < 100
