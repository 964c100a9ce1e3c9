"""Inference of counters, checksums, pages and signals from traffic alone."""

from dataclasses import replace
from itertools import groupby
from random import Random

import pytest
from support import builders
from support.engine import evaluate_frames
from support.receiver import find_rejections
from support.vehicles import (
    HELD_OUT_SEED,
    apply_attack,
    learn_from_frames,
    learn_vehicle_model,
    select_messages,
)

from gatewayd.frames.frame import EXTENDED_FLAG, MILLISECOND, SECOND
from gatewayd.learning.layout import framing
from gatewayd.model.bit_field import build_field_mask
from gatewayd.model.checksum import update_checksum
from gatewayd.sim.checksums import CHECKSUM_SCHEMES, MAC_SCHEME
from gatewayd.sim.traffic import simulate_traffic
from gatewayd.sim.vehicle import Vehicle, load_car, load_truck

# The busiest message of each scheme.
_BY_SCHEME = {
    m.scheme: m for m in reversed(load_car().messages + load_truck().messages) if m.scheme
}
_OTHERS = (
    *select_messages(load_truck(), "Engine", "Motion").messages,
    load_car().get_message("EngineDetail"),
)
_MESSAGES = (
    *_BY_SCHEME.values(),
    *_OTHERS,
    replace(load_truck().get_message("TorqueRequest"), name="J1939"),
)
MIXED_VEHICLE = Vehicle(
    tuple(
        replace(m, name=m.scheme if m in _BY_SCHEME.values() else m.name, can_id=m.can_id + n)
        for n, m in enumerate(_MESSAGES)
    )
)


@pytest.fixture(scope="module")
def learned_model():
    return learn_vehicle_model(MIXED_VEHICLE, 20)


def get_message_pair(learned_model, name):
    specification = MIXED_VEHICLE.get_message(name)
    return specification, next(
        message for message in learned_model.messages if message.can_id == specification.can_id
    )


def get_bit_mask(field):
    return int.from_bytes(build_field_mask([field]), "little")


@pytest.mark.parametrize("name", [*sorted(set(CHECKSUM_SCHEMES) - {MAC_SCHEME}), "Motion", "J1939"])
def test_learned_checksum_reproduces_an_unseen_drive(learned_model, drive, name):
    specification, message = get_message_pair(learned_model, name)
    assert get_bit_mask(message.checksum.field) == specification.checksum.mask
    assert (message.get_enforcement("checksum").restriction, message.opaque) == ("", False)
    assert [(get_bit_mask(item.field), item.modulus) for item in message.counters] == [
        (specification.counter.mask, specification.counter.max_raw + 1)
    ]
    for frame in drive(2, HELD_OUT_SEED, MIXED_VEHICLE):
        if frame.can_id == specification.can_id:
            blank = int.from_bytes(frame.data, "little") & ~specification.checksum.mask
            assert (
                update_checksum(message, blank.to_bytes(specification.length, "little"))
                == frame.data
            )


def test_message_with_a_mac_is_opaque(learned_model):
    _, message = get_message_pair(learned_model, MAC_SCHEME)
    assert (message.checksum, message.opaque) == (None, True)


def test_pages_are_found_with_their_own_signals(learned_model):
    specification, message = get_message_pair(learned_model, "EngineDetail")
    assert get_bit_mask(message.selector) == specification.multiplexer.mask
    assert sorted(page.selector for page in message.pages) == [0, 1, 2, 3]
    signals = [
        item
        for item in learned_model.signals
        if learned_model.messages[item.message_index] is message
    ]
    learned_fields = {
        (message.pages[item.page_index].selector, get_bit_mask(item.field)) for item in signals
    }
    for expected in map(
        {item.name: item for item in specification.signals}.get, ("FuelFlow", "EngineSpeed")
    ):
        assert any(
            page == expected.page and (mask & expected.mask).bit_count() > 8
            for page, mask in learned_fields
        )


def test_every_period_is_found(learned_model):
    for specification in MIXED_VEHICLE.messages:
        _, message = get_message_pair(learned_model, specification.name)
        assert (message.periodic, message.max_length) == (True, specification.length)
        assert message.period == pytest.approx(specification.period, rel=0.002)


def test_unseen_clean_drive_has_no_blocked_frames(learned_model, drive):
    assert evaluate_frames(learned_model, drive(4, HELD_OUT_SEED, MIXED_VEHICLE)).stopped == []


@pytest.mark.parametrize("name", ["Motion", "J1939", "hyundai-fd", "EngineDetail"])
def test_noise_in_fd_j1939_and_paged_messages_is_repaired_for_the_receiver(
    learned_model, drive, name
):
    attacked = apply_attack(
        drive(2.5, HELD_OUT_SEED, MIXED_VEHICLE), "garble", name, vehicle=MIXED_VEHICLE
    )
    run = evaluate_frames(learned_model, attacked.frames)
    repaired = [item.repaired for item in run.stopped]
    assert len(repaired) > 0.6 * len(attacked.truth)
    # A random payload passes if it has a valid 4-bit checksum by chance; it then uses up a count.
    stopped_times = {frame.timestamp_ns for frame in run.stopped_frames}
    slots = [attacked.frames[index].timestamp_ns in stopped_times for index in attacked.truth]
    remaining = iter(repaired)
    for is_stopped, group in groupby(slots):
        if is_stopped:
            assert find_rejections(MIXED_VEHICLE, [next(remaining) for _ in group]) == []


@pytest.mark.parametrize("name", ["Motion", "Engine"])
def test_a_second_sender_of_fd_or_j1939_frames_is_stopped(learned_model, drive, name):
    assert MIXED_VEHICLE.get_message(name).can_id & EXTENDED_FLAG
    attacked = apply_attack(
        drive(2.5, HELD_OUT_SEED, MIXED_VEHICLE), "just-after", name, vehicle=MIXED_VEHICLE
    )
    counts = evaluate_frames(learned_model, attacked.frames).compute_tally(attacked.truth)
    assert (counts.stopped_ratio >= 0.9, counts.harmed) == (True, 0)


@pytest.mark.parametrize("stride", [3, 3.75, 5])
def test_a_counter_is_learned_whatever_the_length_of_the_log(stride):
    """At these log lengths, evenly spaced sampling would miss some counter values."""
    frames = round(stride * (framing.SAMPLE_FRAMES - 1)) + 2

    def build_payload(time):
        count = time // builders.PERIOD
        return bytes([count % 15 | count // 700 % 4 << 4, 0])

    [message] = learn_from_frames(
        builders.build_stream(0x100, frames * builders.PERIOD, build_payload)
    ).messages
    assert [(item.field.width, item.modulus) for item in message.counters] == [(4, 15)]


def test_duplicated_byte_is_not_a_checksum():
    def build_payload(time):
        return bytes([Random(time).randrange(256)] * 2 + [0])

    [message] = learn_from_frames(builders.build_stream(0x100, 5 * SECOND, build_payload)).messages
    assert message.checksum is None


def test_signed_signal_is_continuous_through_zero():
    def build_payload(time):
        return (abs(time // (4 * MILLISECOND) % 1200 - 600) - 300).to_bytes(2, signed=True)

    [signal] = learn_from_frames(builders.build_stream(0x100, 10 * SECOND, build_payload)).signals
    low, high = (value * signal.scale + signal.offset for value in (signal.low, signal.high))
    assert (low, high, signal.max_step) == (-300, 300, 3)


def test_lost_frames_do_not_lengthen_the_period():
    rng = Random(0)
    frames = [
        frame
        for frame in simulate_traffic(10, 1, select_messages(load_car(), "Speed"))
        if rng.random() > 0.2
    ]
    [message] = learn_from_frames(frames).messages
    assert message.period == pytest.approx(20 * MILLISECOND, rel=0.01)
    assert message.loss_rate == pytest.approx(0.2, abs=0.05)
