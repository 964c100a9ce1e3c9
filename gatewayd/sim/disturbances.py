"""Benign events of a vehicle or its logger that a short training log may not contain.

Each function returns a copy of `frames` with the event starting `at` seconds into the log. Every
frame of the result is genuine. `secrets` supplies the counters and checksums of each ID.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from random import Random

from gatewayd.frames.frame import (
    EXTENDED_FLAG,
    FD_FLAG,
    MICROSECOND,
    MILLISECOND,
    REMOTE_FLAG,
    SECOND,
    Frame,
    make_frame,
)
from gatewayd.sim import transfers
from gatewayd.sim.attacks import SETTLING_SECONDS
from gatewayd.sim.bus import merge_traffic
from gatewayd.sim.protection import MessageProtection, Protections
from gatewayd.sim.traffic_profile import TrafficProfile

type Frames = Sequence[Frame]

SHUTDOWN_SPREAD_MS = 300  # ECUs stop transmitting at random times within this interval
BOOT_SPREAD_MS = 500  # ECUs resume at random times within this interval
NOT_AVAILABLE_DURATION_NS = 150 * MILLISECOND  # a booting ECU sends all ones for "not available"
ALWAYS_ON_FRACTION = 0.25  # of the IDs keep transmitting with the ignition off


def ignition(frames: Frames, at: float, secrets: Protections, off: float = 3) -> list[Frame]:
    """Stop most IDs for `off` seconds, then restart them with a new phase and reset counters."""
    profile, rng = TrafficProfile(frames), Random(1)
    ids = list(profile.frames_by_id)
    off_ns, on_ns = profile.get_timestamp(at), profile.get_timestamp(at + off)
    outages = {
        can_id: (
            off_ns + _sample_delay(rng, SHUTDOWN_SPREAD_MS),
            on_ns + _sample_delay(rng, BOOT_SPREAD_MS),
        )
        for can_id in rng.sample(ids, round(len(ids) * (1 - ALWAYS_ON_FRACTION)))
    }
    phase_shifts = {can_id: _sample_delay(rng, 10) for can_id in ids}
    result, counter_steps = [], {}
    for frame in frames:
        can_id, time_ns = frame.can_id, frame.timestamp_ns
        stop_ns, restart_ns = outages.get(can_id, (0, 0))
        if can_id not in outages or time_ns < stop_ns:
            result.append(frame)
        elif time_ns >= restart_ns:
            protection, data = secrets.get(can_id, MessageProtection()), frame.data
            if can_id not in counter_steps:
                counter_steps[can_id] = protection.count_steps_to_wrap(data)
            if time_ns < restart_ns + NOT_AVAILABLE_DURATION_NS and can_id in secrets:
                field = profile.select_field(can_id)
                data = field.write(data, 256**field.size) if field.mean_step else data
            restarted = frame.with_data(protection.protect_payload(data, counter_steps[can_id]))
            result.append(restarted.with_timestamp(time_ns + phase_shifts[can_id]))
    return _sort_by_time(result)


def sleep(frames: Frames, at: float, seconds: float = 600) -> list[Frame]:
    """Stop every ID, keep the bus idle for `seconds`, then restart the IDs one by one."""
    profile, rng = TrafficProfile(frames), Random(2)
    start_ns, start_index = profile.get_timestamp(at), profile.find_index(at)
    outages = {
        can_id: range(
            start_ns - _sample_delay(rng, SHUTDOWN_SPREAD_MS),
            start_ns + _sample_delay(rng, BOOT_SPREAD_MS),
        )
        for can_id in profile.frames_by_id
    }
    return [
        frame if index < start_index else _delay_frame(frame, round(seconds * SECOND))
        for index, frame in enumerate(frames)
        if frame.timestamp_ns not in outages.get(frame.can_id, ())
    ]


def wake_together(frames: Frames, at: float, ecus: int = 12, seconds: float = 5) -> list[Frame]:
    """Start `ecus` unknown ECUs within 20 ms, each with one or two periodic IDs."""
    profile, rng = TrafficProfile(frames), Random(3)
    start_ns, added = profile.get_timestamp(at), []
    end_ns = start_ns + round(seconds * SECOND)
    unused_ids = sorted(set(range(0x100, 0x6A0)) - profile.frames_by_id.keys())
    for can_id in rng.sample(unused_ids, ecus * 3 // 2):
        period_ns = rng.choice([10, 20, 50, 100, 100, 200]) * MILLISECOND
        state, value = rng.randbytes(4), rng.randrange(20_000, 40_000)
        times = range(start_ns + _sample_delay(rng, 20), end_ns, period_ns)
        for counter, time_ns in enumerate(times):
            value += rng.randint(-3, 3)
            data = state + value.to_bytes(2) + bytes([counter % 16])
            data += bytes([sum(data) % 256])
            added.append(make_frame(time_ns + _sample_delay(rng, 0.2), can_id, data))
    return _insert_traffic(profile, at, added)


def stall(frames: Frames, at: float, seconds: float = 0.2) -> list[Frame]:
    """Block the bus for `seconds`; the queued frames follow in a burst."""
    profile = TrafficProfile(frames)
    return _insert_traffic(profile, at, [], [(profile.get_timestamp(at), round(seconds * SECOND))])


def counter_reset(frames: Frames, at: float, secrets: Protections) -> list[Frame]:
    """Restart every counter from its minimum."""
    start_index, counter_steps = TrafficProfile(frames).find_index(at), {}
    result = list(frames[:start_index])
    for frame in frames[start_index:]:
        protection = secrets.get(frame.can_id, MessageProtection())
        if frame.can_id not in counter_steps:
            counter_steps[frame.can_id] = protection.count_steps_to_wrap(frame.data)
        result.append(_advance_counters(frame, protection, counter_steps[frame.can_id]))
    return result


def skipped_counts(
    frames: Frames, at: float, secrets: Protections, share: float = 0.02
) -> list[Frame]:
    """With probability `share` per frame, skip one to three counter values."""
    start_index, rng = TrafficProfile(frames).find_index(at), Random(4)
    counter_steps = dict.fromkeys(secrets, 0)
    result = list(frames[:start_index])
    for frame in frames[start_index:]:
        if frame.can_id in secrets and rng.random() < share:
            counter_steps[frame.can_id] += rng.randint(1, 3)
        protection = secrets.get(frame.can_id, MessageProtection())
        result.append(_advance_counters(frame, protection, counter_steps.get(frame.can_id, 0)))
    return result


def bad_checksums(frames: Frames, at: float, secrets: Protections, every: int = 97) -> list[Frame]:
    """Flip a checksum bit in one of `every` frames of each ID."""
    start_index, frame_counts = TrafficProfile(frames).find_index(at), dict.fromkeys(secrets, 0)
    result = list(frames)
    for index, frame in enumerate(frames[start_index:], start_index):
        if frame.can_id in secrets:
            frame_counts[frame.can_id] += 1
            if frame_counts[frame.can_id] % every == 1:
                result[index] = frame.with_data(secrets[frame.can_id].corrupt_checksum(frame.data))
    return result


def lost_frames(frames: Frames, at: float, share: float = 0.02) -> list[Frame]:
    """Remove each frame with probability `share`."""
    start_index, rng = TrafficProfile(frames).find_index(at), Random(5)
    kept = [frame for frame in frames[start_index:] if rng.random() >= share]
    return [*frames[:start_index], *kept]


def clock_off(
    frames: Frames, at: float, error: float = 0.03, ids: Collection[int] | None = None
) -> list[Frame]:
    """Scale the periods of `ids` by `1 + error`. None scales all, as the logger's clock would."""
    start_ns = TrafficProfile(frames).get_timestamp(at)

    def skew_frame(frame: Frame) -> Frame:
        elapsed_ns = frame.timestamp_ns - start_ns
        if elapsed_ns <= 0 or (ids is not None and frame.can_id not in ids):
            return frame
        return _delay_frame(frame, round(float(elapsed_ns) * error / MICROSECOND) * MICROSECOND)

    return _sort_by_time(map(skew_frame, frames))


def coarse_times(frames: Frames, at: float, tick: int = 10 * MILLISECOND) -> list[Frame]:
    """Round timestamps up to a multiple of `tick` nanoseconds."""
    start_index = TrafficProfile(frames).find_index(at)
    rounded = [_delay_frame(frame, -frame.timestamp_ns % tick) for frame in frames[start_index:]]
    return [*frames[:start_index], *rounded]


def batched_times(frames: Frames, at: float, interval: int = 16 * MILLISECOND) -> list[Frame]:
    """Timestamp frames on read, from a USB adapter that delivers a batch every `interval` ns."""
    start_index, read_ns = TrafficProfile(frames).find_index(at), 0
    result = list(frames[:start_index])
    for frame in frames[start_index:]:
        batch_ns = frame.timestamp_ns + -frame.timestamp_ns % interval
        read_ns = max(batch_ns, read_ns + 5 * MICROSECOND)
        result.append(frame.with_timestamp(read_ns))
    return result


def time_jump(frames: Frames, at: float, seconds: float = 3600) -> list[Frame]:
    """Step the clock by `seconds`. A negative step delays the earlier frames, keeping times > 0."""
    start_index, jump_ns = TrafficProfile(frames).find_index(at), round(seconds * SECOND)
    return [
        _delay_frame(frame, max(-jump_ns if index < start_index else jump_ns, 0))
        for index, frame in enumerate(frames)
    ]


def remote_frames(frames: Frames, at: float, seconds: float = 5) -> list[Frame]:
    """Add 20 remote frames per second for the log's classic CAN IDs."""
    profile, rng = TrafficProfile(frames), Random(6)
    first_frames = [id_frames[0] for id_frames in profile.frames_by_id.values()]
    classic_frames = [frame for frame in first_frames if not frame.flags & FD_FLAG]
    start_ns, added = profile.get_timestamp(at), []
    for time_ns in range(start_ns, start_ns + round(seconds * SECOND), SECOND // 20):
        target = rng.choice(classic_frames)
        can_id = target.can_id | REMOTE_FLAG
        added.append(Frame(time_ns, can_id, target.length, 0, b"", 0, target.channel_index))
    return _insert_traffic(profile, at, added)


def isotp_transfer(frames: Frames, at: float, extended: bool = False) -> list[Frame]:
    """Add a tester that reads 16 kB from an ECU in transfers of the maximum length."""
    profile = TrafficProfile(frames)
    ids = (EXTENDED_FLAG | 0x18DA00F1, EXTENDED_FLAG | 0x18DAF100) if extended else (0x7E0, 0x7E8)
    added = transfers.generate_isotp_transfers(profile.get_timestamp(at), *ids, transfer_count=4)
    return _insert_traffic(profile, at, added)


def j1939_transfer(frames: Frames, at: float) -> list[Frame]:
    """Add a connection-mode transfer of the maximum length and a concurrent broadcast."""
    profile = TrafficProfile(frames)
    start_ns = profile.get_timestamp(at)
    added = transfers.generate_j1939_connection(start_ns)
    added += transfers.generate_j1939_broadcast(start_ns)
    return _insert_traffic(profile, at, added)


DISTURBANCES: dict[str, Callable[[Frames, float, Protections], list[Frame]]] = {
    "ignition": ignition,
    "sleep": lambda frames, at, _: sleep(frames, at),
    "wake-together": lambda frames, at, _: wake_together(frames, at),
    "stall": lambda frames, at, _: stall(frames, at),
    "counter-reset": counter_reset,
    "skipped-counts": skipped_counts,
    "bad-checksums": bad_checksums,
    "lost-frames": lambda frames, at, _: lost_frames(frames, at),
    "slow-clock": lambda frames, at, _: clock_off(frames, at, 0.03),
    "fast-clock": lambda frames, at, _: clock_off(frames, at, -0.03),
    "coarse-times": lambda frames, at, _: coarse_times(frames, at),
    "batched-times": lambda frames, at, _: batched_times(frames, at),
    "jump-forward": lambda frames, at, _: time_jump(frames, at, 3600),
    "jump-back": lambda frames, at, _: time_jump(frames, at, -3600),
    "remote-frames": lambda frames, at, _: remote_frames(frames, at),
    "isotp": lambda frames, at, _: isotp_transfer(frames, at),
    "isotp-extended": lambda frames, at, _: isotp_transfer(frames, at, extended=True),
    "j1939": lambda frames, at, _: j1939_transfer(frames, at),
}


def _sample_delay(rng: Random, max_ms: float) -> int:
    """Return a uniform delay below `max_ms`, in nanoseconds at microsecond resolution."""
    return rng.randrange(round(max_ms * 1000)) * MICROSECOND


def _delay_frame(frame: Frame, delay_ns: int) -> Frame:
    return frame.with_timestamp(frame.timestamp_ns + delay_ns)


def _sort_by_time(frames: Iterable[Frame]) -> list[Frame]:
    return sorted(frames, key=lambda frame: frame.timestamp_ns)


def _advance_counters(frame: Frame, protection: MessageProtection, steps: int) -> Frame:
    return frame.with_data(protection.protect_payload(frame.data, steps)) if steps else frame


def _insert_traffic(
    profile: TrafficProfile, at: float, added: list[Frame], jams: Sequence[tuple[int, int]] = ()
) -> list[Frame]:
    """Arbitrate `added` and `jams` against the log's frames from `at` seconds on."""
    jam_ends = [start_ns + duration_ns for start_ns, duration_ns in jams]
    end_ns = max([frame.timestamp_ns for frame in added] + jam_ends)
    seconds = (end_ns - profile.get_timestamp(at)) / SECOND + SETTLING_SECONDS
    window, frames = profile.find_window(at, seconds), profile.frames
    merged = merge_traffic(frames[window.start : window.stop], added, jams)
    return [*frames[: window.start], *(frame for _, frame in merged), *frames[window.stop :]]
