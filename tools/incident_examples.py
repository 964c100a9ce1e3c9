"""Labelled incidents: learns a simulated vehicle, attacks it, and collects the events."""

from collections import defaultdict
from random import Random
from unittest.mock import patch

from gatewayd.frames.frame import SECOND, format_can_id
from gatewayd.gateway.config import Settings
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.learning.learn import learn_model
from gatewayd.learning.recording import InMemoryRecording
from gatewayd.sim.attacks import ATTACK_KINDS, Attack, apply_attacks
from gatewayd.sim.disturbances import DISTURBANCES
from gatewayd.sim.traffic_profile import TrafficProfile
from tools.incident_attackers import RANDOMIZED_ATTACKS, sample_log_uniform
from tools.incident_vehicles import RandomVehicle

KINDS_OF_CLASS = {
    "flood": "flood copy-flood diagnostic-flood transport-flood any-flood",
    "fuzz": "fuzz lone-fuzz diagnostic-fuzz any-fuzz aimed-fuzz lone-any-fuzz",
    "spoof": "spoof flam just-after just-before wrong-side any-spoof any-flam",
    "replay": "replay lone-replay any-replay aimed-replay lone-any-replay",
    "masquerade": "masquerade plateau drift garble noisy-plateau any-masquerade",
    "suspension": "suspension",
}
CLASS_OF_KIND = {kind: name for name, kinds in KINDS_OF_CLASS.items() for kind in kinds.split()}
CHANNELS = ["can0", "can1"]
ATTACK_GAP_SECONDS = 4  # lets one incident end before the next attack starts
MAX_BENIGN_EXAMPLES = 10  # per vehicle; about as many as of each attack class
RARELY_DETECTED_KINDS = ["any-masquerade", "plateau", "lone-any-replay"]


def generate_examples(seed):
    """Returns pairs of an event and its class, for one vehicle."""
    random, vehicle = Random(seed), RandomVehicle(seed)
    training_frames = vehicle.simulate_drive(random.choice([20, 30, 60, 120]), seed)
    recorded_frames = list(vehicle.apply_logger_timing(training_frames))
    model = learn_model([InMemoryRecording("simulated", CHANNELS[:1], recorded_frames)])

    def replay_frames(frames):
        return collect_events(vehicle.apply_logger_timing(frames), model)

    attacks = list(schedule_attacks(random))
    duration = attacks[-1].start + attacks[-1].seconds + ATTACK_GAP_SECONDS
    profile = TrafficProfile(vehicle.simulate_drive(duration, seed + 1000))
    protections = random.choice([vehicle.protections, None])
    with patch.dict(ATTACK_KINDS, RANDOMIZED_ATTACKS):
        attacked = apply_attacks(profile, attacks, seed, protections, vehicle.bitrate)
    examples = [
        (event, CLASS_OF_KIND[episode.kind])
        for event in replay_frames(attacked.frames)
        for episode in attacked.episodes
        if matches_episode(event, episode)
        and not (CLASS_OF_KIND[episode.kind] == "replay" and has_constant_payload(event))
    ]
    false_alarms = replay_frames(profile.frames)
    clean_frames = profile.frames[: profile.find_index(20)]
    for name in ["wake-together", "ignition", *random.sample(list(DISTURBANCES), 2)]:
        false_alarms += replay_frames(DISTURBANCES[name](clean_frames, 8, vehicle.protections))
    # A benign suspension or a false `attack` has the same features as a real one.
    benign = [
        event
        for event in false_alarms
        if event.finding != "suspension" and event.severity == "suspect"
    ]
    sample = random.sample(benign, min(len(benign), MAX_BENIGN_EXAMPLES))
    return examples + [(event, "benign") for event in sample]


def schedule_attacks(random):
    """Yields each kind once, and repeats the randomised and the rarely detected kinds."""
    kinds = [*CLASS_OF_KIND, *RANDOMIZED_ATTACKS, *RANDOMIZED_ATTACKS, *RARELY_DETECTED_KINDS * 3]
    start = ATTACK_GAP_SECONDS
    for kind in random.sample(kinds, len(kinds)):
        duration_range = (2, 10) if kind.startswith("lone") else (0.7, 4)
        seconds = sample_log_uniform(random, *duration_range)
        yield Attack(kind, start, seconds)
        start += seconds + ATTACK_GAP_SECONDS


def collect_events(frames, model):
    pipeline = PipelineAdapter(Settings(), CHANNELS, model)
    pipeline.disable_alarm_budget()  # a 0.1 vehicle reports every sustained suspicion
    for frame in frames:
        pipeline.process_frame(frame)
    pipeline.finish()
    return pipeline.take_events()


def has_constant_payload(event):
    """A replay that repeats one payload of one ID is indistinguishable from a spoof."""
    features = defaultdict(float, event.features)
    return features["fixed"] > 0.9 and features["focus"] > 0.9 and features["crowded"] > 0.2


def matches_episode(event, episode):
    if not episode.start - SECOND // 2 <= event.began * SECOND <= episode.end:
        return False
    if (event.finding == "suspension") != (episode.kind == "suspension"):
        return False
    if episode.can_id is None:
        return event.severity == "attack"
    return format_can_id(episode.can_id) == event.targets[0].id
