"""A short simulated drive with overlapping attacks and randomly corrupted frames."""

from pathlib import Path
from random import Random

from support.engine import replace_fields
from support.vehicles import get_can_id, select_messages

from gatewayd.engine.engine import Engine
from gatewayd.frames.frame import FD_FLAG, MILLISECOND, REMOTE_FLAG, SECOND, UNTIMED_FLAG
from gatewayd.model.storage import load_model
from gatewayd.sim.attackers import ATTACK_KINDS, MASQUERADE_KINDS
from gatewayd.sim.attacks import Attack, apply_attacks
from gatewayd.sim.traffic import simulate_traffic
from gatewayd.sim.vehicle import load_car

PAYLOAD_LENGTHS = [*range(9), 12, 16, 20, 24, 32, 48, 64]
MESSAGE_NAMES = ("Engine", "Brake", "Speed", "Driveline", "Fuel", "EngineDetail", "Lamps")
CORRUPTION_PROBABILITY = 0.03
RANDOM_KIND_COUNT = 4  # in addition to every masquerade kind


def generate_fuzzed_drive(seed):
    rng, attacks = Random(seed), []
    for kind in [*rng.sample(sorted(ATTACK_KINDS), RANDOM_KIND_COUNT), *sorted(MASQUERADE_KINDS)]:
        can_id = get_can_id(rng.choice(MESSAGE_NAMES))
        seconds = 0.5 if kind in MASQUERADE_KINDS else 0.2
        attacks.append(Attack(kind, rng.uniform(1.2, 2.5), seconds, can_id))
    clean_frames = simulate_traffic(3, seed % 100, select_messages(load_car(), *MESSAGE_NAMES))
    return [
        _corrupt_frame(frame, rng) if rng.random() < CORRUPTION_PROBABILITY else frame
        for frame in apply_attacks(clean_frames, attacks, seed).frames
    ]


def _corrupt_frame(frame, rng):
    if frame.timestamp_ns < SECOND:  # the model must match the traffic first
        return frame
    return rng.choice(
        [
            frame.with_data((frame.data * 64)[: rng.choice(PAYLOAD_LENGTHS)]),
            replace_fields(frame.with_data(rng.randbytes(64)), flags=FD_FLAG),
            replace_fields(frame, head=frame.head ^ 1 << rng.randrange(8)),
            frame.with_timestamp(frame.timestamp_ns - rng.randrange(20 * MILLISECOND)),
            replace_fields(frame, can_id=frame.can_id | REMOTE_FLAG, head=0),
            replace_fields(frame, flags=UNTIMED_FLAG),
            replace_fields(frame, channel_index=1),
        ]
    )


def format_verdict_transcript(model_directory):
    """Return one line per frame of four fuzzed drives, with its complete verdict."""
    model, lines = load_model(Path(model_directory), lazy=True), []
    for seed in range(4):
        engine = Engine(model, ["can0", "can1"])
        for frame in generate_fuzzed_drive(seed):
            verdict = engine.evaluate_frame(frame)
            decision = f"{verdict.level} {verdict.action} {verdict.score:.3f}"
            explanation = verdict.format_explanation()
            lines.append(f"{frame} {decision} {verdict.repaired_frame} {explanation}")
    return "\n".join(lines)
