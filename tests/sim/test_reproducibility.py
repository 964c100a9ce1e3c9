"""An attack is a pure function of its log and seed."""

import pytest

from gatewayd.sim.attackers import ATTACK_KINDS, MASQUERADE_KINDS, SPARSE_KINDS
from gatewayd.sim.attacks import Attack, apply_attacks


def test_kind_subsets_name_existing_attacks():
    assert ATTACK_KINDS.keys() > MASQUERADE_KINDS | SPARSE_KINDS


@pytest.mark.parametrize("kind", ATTACK_KINDS)
def test_same_seed_reproduces_the_attacked_log(drive, kind):
    first, second = (apply_attacks(drive(2), [Attack(kind, 1, 0.2)], seed=3) for _ in range(2))
    assert list(map(repr, first.frames)) == list(map(repr, second.frames))
    assert (first.truth, first.episodes) == (second.truth, second.episodes)
