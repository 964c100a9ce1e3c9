"""Generates the frames that a simulated vehicle transmits during a drive."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from gatewayd.frames.frame import MICROSECOND, SECOND, WORD_BYTES, Frame
from gatewayd.methods.nn.arrays import Integers
from gatewayd.sim.bus import arbitrate_frames, get_arbitration_priority, get_transmission_time
from gatewayd.sim.checksums import PayloadMatrix
from gatewayd.sim.drive import SAMPLE_INTERVAL_SECONDS, Drive
from gatewayd.sim.vehicle import Message, Signal, Vehicle, load_car

MAX_CLOCK_ERROR_FRACTION = 300e-6  # between a crystal and a ceramic resonator
CLOCK_WANDER_FRACTION = 30e-6  # with temperature, over minutes
JITTER_RANGE_NS = (15 * MICROSECOND, 150 * MICROSECOND)  # from an idle ECU to a busy one
MAX_STATE_SIGNAL_BITS = 4  # a signal this narrow is a state, not a measurement
BATCH_FRAMES = 50_000  # bounds the number of Frame objects alive during a long drive

type MessageIndices = np.typing.NDArray[np.int16]


def simulate_traffic(
    seconds: float,
    seed: int = 0,
    vehicle: Vehicle | None = None,
    *,
    emergency_stop: float | None = None,
    reverse: float | None = None,
) -> list[Frame]:
    """Return a drive from time 0. `emergency_stop` and `reverse` are start times in seconds."""
    drive = Drive(seconds, seed, emergency_stop, reverse)
    return list(chain.from_iterable(generate_frame_batches(vehicle or load_car(), drive, seconds)))


def generate_frame_batches(vehicle: Vehicle, drive: Drive, seconds: float) -> Iterator[list[Frame]]:
    """Yield batches of frames, timestamped as by a logger on the vehicle's buses."""
    messages = vehicle.messages
    message_indices, ready_times, rows = _generate_transmissions(vehicle, drive, seconds)
    del drive  # its series take more memory than the frames
    end_times = _arbitrate_channels(messages, message_indices, ready_times)
    order = np.argsort(end_times, kind="stable")
    headers = np.array(
        [
            (message.can_id, message.length, message.flags, message.channel_index)
            for message in messages
        ]
    )
    for start in range(0, len(order), BATCH_FRAMES):
        batch = order[start : start + BATCH_FRAMES]
        ids, lengths, flags, channels = headers[message_indices[batch]].T.tolist()
        heads = rows[batch].view("<u8")[:, 0].tolist()
        tails = [
            rows[row, WORD_BYTES : length + -length % WORD_BYTES].tobytes()
            if length > WORD_BYTES
            else b""
            for row, length in zip(batch.tolist(), lengths, strict=True)
        ]
        times = end_times[batch].tolist()
        yield list(map(Frame, times, ids, lengths, heads, tails, flags, channels, strict=True))


def _generate_transmissions(
    vehicle: Vehicle, drive: Drive, seconds: float
) -> tuple[MessageIndices, Integers, PayloadMatrix]:
    """Return each frame's message index, the time at which it is queued, and its payload."""
    messages = vehicle.messages
    row_bytes = -(-max(message.length for message in messages) // WORD_BYTES) * WORD_BYTES
    ready_times, payloads = [], []
    for index, message in enumerate(messages):
        rng = np.random.default_rng([drive.seed, index])
        values = [_compute_raw_values(signal, drive) for signal in message.signals]
        times = _schedule_message(message, vehicle.ecus.index(message.ecu), values, drive, rng)
        ready_times.append(times[times < seconds * SECOND])
        payloads.append(_encode_payloads(message, values, ready_times[-1], row_bytes, rng))
    frame_counts = [len(times) for times in ready_times]
    message_indices = np.repeat(np.arange(len(messages), dtype=np.int16), frame_counts)
    return message_indices, np.concatenate(ready_times), np.concatenate(payloads)


def _compute_raw_values(signal: Signal, drive: Drive) -> Integers:
    if signal.min_raw == signal.max_raw:
        return np.full(len(drive.time), signal.min_raw)
    if signal.name in drive.quantities:
        raw = (drive.quantities[signal.name] - signal.offset) / signal.scale
    else:
        fraction = drive.generate_normalized_signal(signal.name, _is_state_signal(signal))
        raw = signal.min_raw + fraction * (signal.max_raw - signal.min_raw)
    return np.asarray(np.rint(raw).clip(signal.min_raw, signal.max_raw), np.int64)


def _is_state_signal(signal: Signal) -> bool:
    return len(signal.bits) <= MAX_STATE_SIGNAL_BITS


def _schedule_message(
    message: Message, ecu_index: int, values: list[Integers], drive: Drive, rng: np.random.Generator
) -> Integers:
    # An ECU's clock error and jitter are the same on every drive; only the wander differs.
    ecu_rng = np.random.default_rng(ecu_index)
    clock_error = ecu_rng.uniform(-MAX_CLOCK_ERROR_FRACTION, MAX_CLOCK_ERROR_FRACTION)
    jitter_ns = ecu_rng.uniform(*JITTER_RANGE_NS)
    times = np.empty(0)
    if message.period:
        ticks = np.arange(rng.integers(message.period), drive.time[-1] * SECOND, message.period)
        phase = ticks / (60 * SECOND) + drive.seed + ecu_index
        wander = np.sin(phase) * CLOCK_WANDER_FRACTION * 60 * SECOND
        times = ticks * (1 + clock_error) + wander - wander[:1]
    if message.on_change:
        states = [
            raw
            for signal, raw in zip(message.signals, values, strict=True)
            if _is_state_signal(signal)
        ]
        change_seconds = drive.time[1:][np.diff(states).any(axis=0)]
        times = np.append(times, change_seconds * SECOND + MICROSECOND)
    times = times + rng.gamma(2, jitter_ns / 2, len(times))
    return np.sort(times // MICROSECOND).astype(np.int64) * MICROSECOND


def _encode_payloads(
    message: Message,
    values: list[Integers],
    times: Integers,
    row_bytes: int,
    rng: np.random.Generator,
) -> PayloadMatrix:
    rows = np.zeros((len(times), row_bytes), np.uint8)
    sample_indices = times // round(SAMPLE_INTERVAL_SECONDS * SECOND)
    sequence = np.arange(len(times)) + rng.integers(256)
    pages = sequence % (message.multiplexer.max_raw + 1 if message.multiplexer else 1)
    for signal, raw in zip(message.signals, values, strict=True):
        selection = slice(None) if signal.page is None else pages == signal.page
        page_rows = rows[selection]
        signal.write(page_rows, raw[sample_indices[selection]])
        rows[selection] = page_rows
    for rolling_signal in filter(None, (message.multiplexer, message.counter)):
        rolling_signal.write(rows, sequence % (rolling_signal.max_raw + 1))
    message.write_checksums(rows[:, : message.length])
    return rows


def _arbitrate_channels(
    messages: tuple[Message, ...], message_indices: MessageIndices, ready_times: Integers
) -> Integers:
    """Return the time at which each frame's transmission ends."""
    durations = np.array(
        [
            get_transmission_time(message.can_id, message.length, message.flags)
            for message in messages
        ]
    )
    priorities = np.array([get_arbitration_priority(message.can_id) for message in messages])
    channels = np.array([message.channel_index for message in messages])
    end_times = np.empty_like(ready_times)
    for channel_index in set(channels):
        queue = np.flatnonzero(channels[message_indices] == channel_index)
        queue = queue[np.argsort(ready_times[queue], kind="stable")]
        queued_messages = message_indices[queue]
        end_times[queue] = arbitrate_frames(
            ready_times[queue].data,
            durations[queued_messages].data,
            priorities[queued_messages].data,
        )
    return end_times
