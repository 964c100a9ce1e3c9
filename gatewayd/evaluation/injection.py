"""Writes an attacked copy of a log, and its ground truth."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from pathlib import Path

from gatewayd.common.errors import UserError
from gatewayd.common.progress import Progress
from gatewayd.evaluation.clean_log import read_clean_log
from gatewayd.evaluation.default_outputs import check_default_output
from gatewayd.evaluation.forgery import ForgeryRequest
from gatewayd.evaluation.truth_file import encode_truth, is_truth_file
from gatewayd.frames.frame import SECOND, format_can_id
from gatewayd.gateway.can_ids import parse_can_id
from gatewayd.gateway.replay.label_files import get_truth_path
from gatewayd.logs.options import DEFAULT_READ_OPTIONS, ReadOptions
from gatewayd.logs.outputs import check_output_paths, open_output
from gatewayd.logs.source import STANDARD_STREAM
from gatewayd.logs.writer import write_log
from gatewayd.model.storage import load_model
from gatewayd.sim.attack_context import ForgeryOptions
from gatewayd.sim.attackers import get_default_duration
from gatewayd.sim.attacks import Attack, AttackedLog, apply_attacks
from gatewayd.sim.protection import get_model_protections
from gatewayd.sim.traffic_profile import TrafficProfile

ATTACK_GAP_SECONDS = 2.0  # lets one incident end before the next attack starts


@dataclass(frozen=True)
class InjectionRequest:
    kinds: Sequence[str]
    target_id: str | None
    start_seconds: float | None
    duration_seconds: float | None
    seed: int
    bitrate: int
    forgery: ForgeryRequest = ForgeryRequest()  # noqa: RUF009 (immutable)

    def __post_init__(self) -> None:
        if not isfinite((self.duration_seconds or 0) + (self.start_seconds or 0)):
            raise UserError("--start and --seconds take a finite number of seconds, such as 2.5")

    def parse_target_id(self) -> int | None:
        try:
            return None if self.target_id is None else parse_can_id(self.target_id)
        except ValueError as error:
            raise UserError(f"--id {self.target_id}: {error}") from error

    def schedule_attacks(
        self, can_id: int | None, log_seconds: float, options: ForgeryOptions | None = None
    ) -> list[Attack]:
        """The default start is the middle of the log, or earlier if the attacks then fit."""
        durations = [self.duration_seconds or get_default_duration(kind) for kind in self.kinds]
        slack = log_seconds - sum(durations) - ATTACK_GAP_SECONDS * (len(durations) - 1)
        default_start = min(log_seconds / 2, slack) if slack > 0 else log_seconds / 2
        start = default_start if self.start_seconds is None else self.start_seconds
        attacks = []
        for kind, duration in zip(self.kinds, durations, strict=True):
            attacks.append(Attack(kind, start, duration, can_id, options))
            start += duration + ATTACK_GAP_SECONDS
        return attacks


@dataclass(frozen=True)
class EpisodeRow:
    """The field names are `--json` keys and column headings."""

    episode: int
    kind: str
    id: str | None
    start: float  # seconds into the log
    seconds: float
    false_frames: int


@dataclass(frozen=True)
class InjectionResult:
    """The field names are `--json` keys."""

    log: str
    truth: str
    attacks: list[EpisodeRow]
    notes: list[str]


def inject_attacks(
    log_path: Path,
    output_path: Path | None,
    model_directory: Path | None,
    request: InjectionRequest,
    progress: Progress,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> InjectionResult:
    output_path = _resolve_output_path(log_path, output_path)
    truth_path = get_truth_path(output_path)
    check_output_paths([log_path, model_directory], [output_path, truth_path])
    model = load_model(model_directory) if model_directory else None
    can_id, options = request.forgery.resolve_target(model, request.parse_target_id())
    protections = get_model_protections(model) if model else None
    log = read_clean_log(log_path, progress, read_options=read_options)
    progress("Injecting attacks", 0)
    profile = TrafficProfile(log.frames)
    attacks = request.schedule_attacks(can_id, profile.duration_seconds, options)
    attacked = apply_attacks(profile, attacks, request.seed, protections, request.bitrate)
    progress(f"Writing {output_path}", 0.5)
    # Nested, so that a write error in either file leaves the previous pair in place.
    with open_output(truth_path) as truth_file:
        truth_file.write(encode_truth(attacked.truth))
        truth_file.flush()
        write_log(output_path, attacked.frames, attacked.get_channels(log.channels))
    rows = _build_episode_rows(attacks, attacked)
    return InjectionResult(str(output_path), str(truth_path), rows, log.notes)


def _resolve_output_path(log_path: Path, output_path: Path | None) -> Path:
    """Raises UserError if the default path, or the truth file's, holds a file of the user's."""
    is_default = output_path is None
    if output_path is None and log_path != STANDARD_STREAM:
        stem = Path(log_path.name.removesuffix(".gz")).stem
        output_path = log_path.parent / f"{stem}-attacked.log"
    if output_path is None or output_path == STANDARD_STREAM or output_path.is_char_device():
        raise UserError("the truth file is written beside the output, so --out must name a file")
    truth_path = get_truth_path(output_path)
    has_own_truth = is_truth_file(truth_path)
    check_default_output(truth_path, has_own_truth, "--out")
    if is_default:  # a candump log has no header, so its truth file identifies it
        check_default_output(output_path, has_own_truth, "--out")
    return output_path


def _build_episode_rows(attacks: list[Attack], attacked: AttackedLog) -> list[EpisodeRow]:
    frame_counts = Counter(entry.episode for entry in attacked.truth.values())
    return [
        EpisodeRow(
            episode=number,
            kind=episode.kind,
            id=None if episode.can_id is None else format_can_id(episode.can_id),
            start=round(attack.start, 3),
            seconds=round((episode.end - episode.start) / SECOND, 2),
            false_frames=frame_counts[number],
        )
        for number, (attack, episode) in enumerate(zip(attacks, attacked.episodes, strict=True), 1)
    ]
