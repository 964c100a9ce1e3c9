"""Result rows of an evaluation. The field names are `--json` keys and column headings."""

from dataclasses import dataclass

from gatewayd.evaluation.tally import Tally, compute_ratio


@dataclass(frozen=True)
class LogRow:
    log: str
    use: str  # held out, split, training or duplicate
    seconds: float
    frames: int
    sha256: str


@dataclass(frozen=True)
class CleanRow:
    seconds: float
    frames: int
    harmed: int
    false_alarms: int
    suspected: int


@dataclass(frozen=True)
class AttackRow:
    attack: str
    episodes: int
    detected: int
    ms_to_detect: float | None
    false_frames: int
    stopped: float | None  # fraction of injected frames blocked, or of forged frames flagged
    repaired: int
    repair_error: float | None
    error_left: float | None
    harmed: int


@dataclass(frozen=True)
class IdRow:
    id: str
    name: str
    harmed_clean: int
    injected_stopped: float | None
    ms_to_detect: float | None
    harmed_attacked: int
    masquerade: str | None  # caught, noticed or missed
    repair_error: float | None


def build_clean_row(tally: Tally) -> CleanRow:
    seconds = round(tally.seconds, 1)
    return CleanRow(seconds, tally.genuine, tally.harmed, tally.false_alarms, tally.suspected)


def build_attack_row(name: str, tally: Tally) -> AttackRow:
    false_frames = tally.injected + tally.forged
    return AttackRow(
        name,
        tally.episodes,
        len(tally.detection_delays),
        tally.milliseconds_to_detect,
        false_frames,
        compute_ratio(tally.stopped + tally.flagged, false_frames),
        tally.repaired,
        tally.repair_error,
        tally.residual_error_ratio,
        tally.harmed,
    )


def build_id_row(
    formatted_id: str, name: str, harmed_clean: int, injection: Tally, masquerade: Tally
) -> IdRow:
    masquerade_result = (
        "caught" if masquerade.caught else "noticed" if masquerade.noticed else "missed"
    )
    return IdRow(
        formatted_id,
        "" if name == formatted_id else name,
        harmed_clean,
        injection.stopped_ratio,
        injection.milliseconds_to_detect,
        injection.harmed + masquerade.harmed,
        masquerade_result if masquerade.masquerades else None,
        masquerade.repair_error,
    )
