"""Decides which incidents are alike, and so belong to one campaign."""

import functools
import hashlib
from typing import NamedTuple, Protocol

import msgspec

from gatewayd.cloud.store.bulk import replace_nul
from gatewayd.telemetry.events import Target

# Below this share of an incident's frames, an ID is collateral or one of many random ones.
MIN_TARGET_SHARE = 0.2


class Findings(Protocol):
    finding: str
    count: int
    targets: list[Target]


class Signature(NamedTuple):
    source: str
    label: str
    finding: str
    targets: str  # space-separated; empty if none dominates, as in fuzzing

    @property
    def campaign_id(self) -> str:
        return _hash_signature(self)


def compute_signature(source: str, label: str, event: Findings) -> Signature:
    """A suspension has no flagged frames, so all its targets reach the share."""
    min_count = MIN_TARGET_SHARE * event.count
    targets = sorted({target.id for target in event.targets if target.count >= min_count})
    return Signature(source, label, replace_nul(event.finding), replace_nul(" ".join(targets)))


@functools.lru_cache(4096)
def _hash_signature(signature: Signature) -> str:
    return hashlib.sha256(msgspec.json.encode(signature)).hexdigest()[:20]
