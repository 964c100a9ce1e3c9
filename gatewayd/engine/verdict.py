"""The result of evaluating a frame, and the table of all reasons."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.diagnostic_request import DiagnosticRequest
from gatewayd.frames.frame import Frame

OK: Final = 0
SUSPECT: Final = 1
ATTACK: Final = 2
LEVEL_NAMES: Final = ("ok", "suspect", "attack")

PASS: Final = 0
DROP: Final = 1
REPAIR: Final = 2
ACTION_NAMES: Final = ("pass", "drop", "repair")

REASONS: Final[list[Reason]] = []


@final
class Reason:
    """One kind of evidence. `name` is public; `index` is its position in REASONS."""

    def __init__(self, name: str, template: str) -> None:
        self.index: i64 = len(REASONS)
        self.name = name
        self.template = template
        REASONS.append(self)


NO_REASON: Final = Reason("none", "")

# The ID, its rate, its length or its channel does not fit the model.
UNKNOWN_ID: Final = Reason("unknown-id", "this ID is not in the model")
NEW_SENDER: Final = Reason(
    "new-sender", "a new sender: this unlearned ID has been active for {observed:.0f} s"
)
NEW_CONTROLLER: Final = Reason(
    "new-controller", "{subject}, which sent no such command in the learning logs"
)
FLOOD: Final = Reason(
    "flood", "a burst of {observed:.1f} frames at flood rate; the limit is {expected:.0f}"
)
FUZZING: Final = Reason(
    "fuzzing", "a run of {observed:.1f} new IDs with random payloads; the limit is {expected:.0f}"
)
LENGTH: Final = Reason("length", "{observed:.0f} bytes; this ID has {expected:.0f}")
WRONG_SIDE: Final = Reason("wrong-side", "this ID is being sent from the other side")

# Injection: a frame in addition to the genuine sender's.
OFF_SCHEDULE: Final = Reason(
    "off-schedule", "came {observed:.2f} ms after the last genuine frame; due at {expected:.2f} ms"
)
RIVAL_PAYLOAD: Final = Reason(
    "rival-payload",
    "two senders; this payload has {observed:.0f} bits of surprisal, the mean is {expected:.0f}",
)

# Masquerade: a forged frame in the genuine sender's slot.
CHECKSUM: Final = Reason("checksum", "checksum is {observed:.0f}; should be {expected:.0f}")
NOISE: Final = Reason(
    "noise", "payload has {observed:.0f} bits of surprisal; clean ones have at most {expected:.0f}"
)
JUMP: Final = Reason("jump", "{subject} jumped to {observed:g}; expected about {expected:g}")
DRIFT: Final = Reason(
    "drift", "{subject} drifted to {observed:g}; reference signals indicate about {expected:g}"
)

# Anomalies that are reported and never acted on.
UNUSUAL: Final = Reason("unusual", "unusual {subject}: {observed:.2f}, against {expected:.2f}")
OUT_OF_RANGE: Final = Reason(
    "out-of-range", "{subject} is {observed:g}; the limit in its DBC is {expected:g}"
)
SILENCE: Final = Reason("silence", "silent for {observed:.0f} ms; its period is {expected:.0f} ms")

SUPPRESSIBLE_REASONS: Final = REASONS[1:]  # the findings of the detectors, all defined above

# The owner's configuration, independent of the model.
SUPPRESSED: Final = Reason("suppressed", "a finding of {subject} is suppressed by a rule")
RULE: Final = Reason("rule", "matches the rule {subject}")
RATE_LIMIT: Final = Reason("rate-limit", "above the {expected:g} frames a second of rule {subject}")
DIAGNOSTIC: Final = Reason("diagnostic", "modifying diagnostic request {subject}")

# The frame was not evaluated.
JUDGING_FAILED: Final = Reason("error", "judging failed: {subject}")
WARMING_UP: Final = Reason("warm-up", "there is no model yet")


@final
class Verdict:
    """One instance is reused for every frame: copy its fields to retain them.

    Within the engine, only `policy` sets `level` and `action`.
    """

    def __init__(self) -> None:
        self.level: i64 = OK
        self.action: i64 = PASS
        self.reason = NO_REASON
        self.score = 0.0  # PD-ML distance, where 1 is the ID's threshold
        self.subject = ""  # the signal, feature or rule that `reason` refers to
        self.rule_name = ""  # of the last of the owner's rules that matched
        self.expected = 0.0
        self.observed = 0.0
        self.is_corroborated = False  # see `Evidence`; matters only at level SUSPECT
        self.repaired_frame: Frame | None = None  # set if and only if `action` is REPAIR
        self.request: DiagnosticRequest | None = None  # set only if `reason` is DIAGNOSTIC

    def clear(self) -> None:
        self.score = 0.0
        if self.reason is not NO_REASON or self.rule_name:
            self.rule_name = ""
            self.assign(OK, PASS, NO_REASON, 0.0, 0.0)

    def assign(
        self, level: i64, action: i64, reason: Reason, expected: float, observed: float
    ) -> None:
        """Replaces every field except `score` and `rule_name`."""
        self.level = level
        self.action = action
        self.reason = reason
        self.expected = expected
        self.observed = observed
        self.subject = ""
        self.is_corroborated = False
        self.repaired_frame = None
        self.request = None

    def format_explanation(self) -> str:
        return self.reason.template.format(
            subject=self.subject, expected=self.expected, observed=self.observed
        )
