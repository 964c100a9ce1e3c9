"""Attacks with randomised rate and payloads, for the incident classifier's training examples.

Each attack of the simulator has one fixed rate and strategy, which a classifier would memorise.
"""

from collections import Counter
from copy import copy
from itertools import count, cycle

from gatewayd.frames.frame import EXTENDED_FLAG, MILLISECOND, SECOND

MIN_TARGET_FRAMES = 4  # that a target ID sends during an attack


def sample_log_uniform(random, low, high):
    return low * (high / low) ** random.random()


def find_active_ids(context):
    counts = Counter(context.profile.frames[index].can_id for index in context.window)
    min_count = min(MIN_TARGET_FRAMES, max(counts.values()))
    return [can_id for can_id, frame_count in counts.items() if frame_count >= min_count]


def select_targets(context, max_count=1):
    """Returns a context per target ID, usually one. IDs of any rate and content qualify."""
    random, can_ids = context.random, find_active_ids(context)
    target_count = random.choice([1, 1, 1, random.randint(1, max_count)])
    targets = []
    for can_id in random.sample(can_ids, min(target_count, len(can_ids))):
        targets.append(copy(context))  # shallow: the injected and replaced frames are shared
        targets[-1].can_id = can_id
    context.can_id = targets[0].can_id if len(targets) == 1 else None
    return targets


def get_period_ns(context):
    return (context.end - context.start) / len(context.target_frames)


def cycle_earlier_frames(context):
    """Repeats a run of the target's frames that starts before the attack."""
    frames = context.profile.frames_by_id[context.can_id]
    start = context.random.randrange(max(frames.index(context.target_frames[0]), 1))
    return cycle(frames[start : start + max(len(context.target_frames), MIN_TARGET_FRAMES)])


def create_forger(context):
    """Returns a function that overwrites one signal or some bytes, or freezes the payload."""
    first_frame, random = context.target_frames[0], context.random
    strategy = random.choice(["signal", "signal", "bytes", "bytes", "bytes", "freeze"])
    if strategy == "signal":
        return lambda frame: context.forge_payload(frame, context.forged_value)
    if strategy == "freeze":
        return lambda frame: first_frame.data
    byte_count = min(random.choice([1, 2, 4, 8, 8]), first_frame.length)
    offsets = random.sample(range(first_frame.length), byte_count)
    forged = {offset: random.choice([0, 255, random.randrange(256)]) for offset in offsets}
    return lambda frame: bytes(forged.get(offset, byte) for offset, byte in enumerate(frame.data))


def create_fuzzer(random):
    """Returns a function that randomises all or some bytes of a frame's payload."""
    probability = random.choice([1, 1, 1, 0.4])
    return lambda frame: bytes(
        random.randrange(256) if random.random() < probability else byte for byte in frame.data
    )


def inject_flood(context):
    random, known_ids = context.random, context.profile.frames_by_id
    unused_ids = [can_id for can_id in range(16) if can_id not in known_ids]
    can_ids = random.sample(unused_ids, random.choice([1, 1, 1, 1, 3]))
    payload = random.choice([bytes(8), bytes(8), b"\xff" * 8, random.randbytes(8), b"", None])
    for time in context.generate_send_times(sample_log_uniform(random, 0.3, 2.5) * MILLISECOND):
        can_id = random.choice(can_ids)
        context.inject_frame(time, can_id, random.randbytes(8) if payload is None else payload)


def inject_fuzz(context):
    random, known_ids = context.random, list(context.profile.frames_by_id)
    id_bits, id_flag = random.choice([8, 10, 11, 11]), 0
    if known_ids[0] & EXTENDED_FLAG and random.random() < 0.7:
        id_bits, id_flag = 29, EXTENDED_FLAG
    payload = random.choice([None, None, None, b"\xff" * 8, bytes(8)])
    known_id_probability = 0 if payload else random.choice([0, 0, 0.3, 1])
    sweep, min_length = random.choice([None, None, count()]), random.choice([8, 8, 1])
    for time in context.generate_send_times(sample_log_uniform(random, 0.4, 20) * MILLISECOND):
        can_id = id_flag | (next(sweep) % 2**id_bits if sweep else random.getrandbits(id_bits))
        if random.random() < known_id_probability:
            can_id = random.choice(known_ids)
        data = payload or random.randbytes(random.randint(min_length, 8))
        context.inject_frame(time, can_id, data)


def inject_targeted_fuzz(context):
    for target in select_targets(context, 5):
        fuzz_payload = create_fuzzer(target.random)
        interval_ns = sample_log_uniform(target.random, 1, 300) * MILLISECOND
        for time in target.generate_send_times(interval_ns):
            payload = fuzz_payload(target.get_latest_frame(time))
            target.inject_spoofed_frame(target.target_frames[0], time, payload)


def inject_sparse_fuzz(context):
    inject_sparse_frames(context, create_fuzzer(context.random))


def inject_sparse_replay(context):
    inject_sparse_frames(context, lambda frame: frame.data)


def inject_sparse_frames(context, make_payload):
    """Sends a few frames a second on a few IDs, with a new or a constant payload per ID."""
    random, can_ids, constant_payloads = context.random, find_active_ids(context), {}
    target_ids = random.sample(can_ids, min(random.choice([1, 2, 3, 5, 10]), len(can_ids)))
    is_varying = random.random() < 0.6
    for time in context.generate_send_times(sample_log_uniform(random, 0.15, 1) * SECOND):
        frame = random.choice(context.profile.frames_by_id[random.choice(target_ids)])
        payload = make_payload(frame)
        if not is_varying:
            payload = constant_payloads.setdefault(frame.can_id, payload)
        context.inject_spoofed_frame(frame, time + random.randrange(50 * MILLISECOND), payload)


def inject_spoof(context):
    random = context.random
    tracks_sender, max_interval_ms = random.random() < 0.3, random.choice([2, 10, 100])
    interval_ns = sample_log_uniform(random, 0.6, max_interval_ms) * MILLISECOND
    targets = select_targets(context, 3)
    for target in targets:
        first_frame, forge_payload = target.target_frames[0], create_forger(target)
        for time in target.generate_send_times(interval_ns * len(targets)):
            template = target.get_latest_frame(time) if tracks_sender else first_frame
            target.inject_spoofed_frame(first_frame, time, forge_payload(template))


def inject_flam(context):
    """Includes the latency and jitter of a general-purpose computer, not only a microcontroller."""
    random = context.random
    jitter, copy_count = random.choice([0, 0.3, 0.8]), random.choice([1, 1, 1, 1, 2, 3])
    for target in select_targets(context, 3):
        forge_payload = create_forger(target)
        latency_ns = get_period_ns(target) * sample_log_uniform(random, 0.01, 0.3) / copy_count
        for frame in target.target_frames:
            time = frame.timestamp_ns
            for _ in range(copy_count):
                time += round(latency_ns * (1 + jitter * random.uniform(-1, 1)))
                target.inject_spoofed_frame(frame, time, forge_payload(frame))


def inject_replay(context):
    random, profile, can_ids = context.random, context.profile, find_active_ids(context)
    subset_size = round(sample_log_uniform(random, min(2, len(can_ids)), len(can_ids)))
    replayed_ids = set(random.sample(can_ids, random.choice([len(can_ids), subset_size])))
    source_seconds = random.uniform(0, context.offset_seconds - 1)
    lag_ns = context.start - profile.get_timestamp(source_seconds)
    for index in profile.find_window(source_seconds, (context.end - context.start) / SECOND):
        if (frame := profile.frames[index]).can_id in replayed_ids:
            context.injected_frames.append(frame.with_timestamp(frame.timestamp_ns + lag_ns))


def inject_targeted_replay(context):
    """Replays one ID at its own rate or faster."""
    [target], random = select_targets(context), context.random
    if len({frame.data for frame in target.target_frames}) < len(target.target_frames) / 4:
        return  # a nearly constant payload would be indistinguishable from a spoof
    period_ns = get_period_ns(target)
    phase_ns = round(period_ns * random.random())
    speedup = random.choice([1, 1, 1, sample_log_uniform(random, 1, 8)])
    times = target.generate_send_times(period_ns / speedup)
    for time, frame in zip(times, cycle_earlier_frames(target), strict=False):
        target.inject_spoofed_frame(frame, min(time + phase_ns, target.end), frame.data)


def apply_masquerade(context):
    is_replay = context.random.random() < 0.2
    for target in select_targets(context, 3):
        forge_payload, earlier_frames = create_forger(target), cycle_earlier_frames(target)
        for index, frame in target.target_frames_by_index.items():
            payload = next(earlier_frames).data if is_replay else forge_payload(frame)
            target.replaced_payloads[index] = payload


RANDOMIZED_ATTACKS = {
    "any-flood": inject_flood,
    "any-fuzz": inject_fuzz,
    "aimed-fuzz": inject_targeted_fuzz,
    "lone-any-fuzz": inject_sparse_fuzz,
    "any-spoof": inject_spoof,
    "any-flam": inject_flam,
    "any-replay": inject_replay,
    "aimed-replay": inject_targeted_replay,
    "lone-any-replay": inject_sparse_replay,
    "any-masquerade": apply_masquerade,
}
