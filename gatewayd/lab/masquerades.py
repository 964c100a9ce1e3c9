"""Synthetic masquerades on genuine frames, so that every original payload is known."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from random import Random

import numpy as np

from gatewayd.common.errors import UserError
from gatewayd.frames.bit_times import DEFAULT_BITRATE
from gatewayd.frames.frame import WORD_BYTES, Frame
from gatewayd.lab.can_logs import extract_payload_bytes
from gatewayd.methods.nn.arrays import Floats
from gatewayd.sim.attack_context import AttackContext
from gatewayd.sim.attacks import ATTACK_KINDS
from gatewayd.sim.traffic_profile import ByteField, TrafficProfile

SEEN_KINDS = ("plateau", "garble")  # in the training data
UNSEEN_KINDS = ("drift",)
EPISODE_SECONDS = 2.0
MAX_EPISODES_PER_ID = 20
MAX_BYTE_VALUE = 255


@dataclass(frozen=True)
class MasqueradeEpisode:
    """The same frames of one ID, forged by each masquerade kind."""

    trusted_index: int  # the ID's last frame before the episode
    target_indices: list[int]
    field: ByteField  # the attacked signal
    forged: dict[str, list[Frame]]  # by kind


def scale_payloads(frames: list[Frame]) -> Floats:
    return (extract_payload_bytes(frames) / MAX_BYTE_VALUE).astype(np.float32)


def generate_episodes(
    profile: TrafficProfile, start_seconds: float, end_seconds: float, seed: int
) -> list[MasqueradeEpisode]:
    """Attacks every ID that has a varying signal in its first eight bytes."""
    random, episodes = Random(seed), []
    episode_count = min(int((end_seconds - start_seconds) / EPISODE_SECONDS), MAX_EPISODES_PER_ID)
    starts = np.linspace(start_seconds, end_seconds - EPISODE_SECONDS, episode_count).tolist()
    for can_id in profile.frames_by_id:
        field = profile.select_field(can_id)
        if not field.mean_step or field.offset + field.size > WORD_BYTES:
            continue
        for start in starts:
            with suppress(UserError):  # the ID sends nothing in this interval
                episodes += _forge_episode(
                    AttackContext(
                        profile, start, EPISODE_SECONDS, can_id, random, {}, DEFAULT_BITRATE
                    )
                )
    return episodes


def _forge_episode(context: AttackContext) -> list[MasqueradeEpisode]:
    """Returns one episode, or none if the ID has no earlier frame."""
    frames, first_target = context.profile.frames, context.target_frames[0]
    target_indices = list(context.target_frames_by_index)
    earlier_indices = (
        index
        for index in reversed(range(target_indices[0]))
        if (frames[index].can_id, frames[index].channel_index)
        == (first_target.can_id, first_target.channel_index)
    )
    forged = {}
    for kind in SEEN_KINDS + UNSEEN_KINDS:
        ATTACK_KINDS[kind](context)  # each kind replaces every target frame
        forged[kind] = [
            frames[index].with_data(context.replaced_payloads[index] or b"")
            for index in target_indices
        ]
    return [
        MasqueradeEpisode(trusted_index, target_indices, context.target_field, forged)
        for trusted_index in islice(earlier_indices, 1)
    ]
