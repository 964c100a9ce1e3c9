"""Detects corrupt payloads in the genuine sender's slot: invalid checksums and random bytes."""

from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from gatewayd.engine.evidence import Evidence
from gatewayd.engine.state.message import MessageState
from gatewayd.engine.state.payload import NO_FRAME, PageState
from gatewayd.engine.state.random_payload import RandomPayloadCheck, is_blank
from gatewayd.engine.verdict import CHECKSUM, NO_REASON, NOISE, Reason
from gatewayd.frames.frame import Frame, make_frame
from gatewayd.model.bit_field import build_field_mask

# Points accumulate over consecutive frames. One frame never confirms: healthy ECUs send an
# occasional bad checksum, and a payload changes completely at power-up.
CONFIRMATION_POINTS: Final = 20
BAD_CHECKSUM_POINTS: Final = 5  # four frames confirm
MAX_NOISE_POINTS: Final = 7  # one per random byte; three frames confirm
VALID_FRAME_POINTS: Final = 5  # subtracted, not reset: random data sometimes looks valid
NOISE_SURPRISAL_BITS: Final = 24.0  # three random bytes; below it the byte test is skipped
MIN_RANDOM_BYTES: Final = 2  # the low byte of a single signal may look random


@final
@mypyc_attr(acyclic=True)
class FrameHistory:
    """The last three frames in the genuine sender's slot."""

    def __init__(self) -> None:
        self.oldest = self.previous = self.last = NO_FRAME

    def append(self, frame: Frame) -> None:
        self.oldest, self.previous, self.last = self.previous, self.last, frame


@final
class IntegrityCheck:
    """`history` must end with the frame before the one being checked."""

    def __init__(self, state: MessageState, history: FrameHistory) -> None:
        self.points: i64 = 0
        self.confirmed_reason: Reason = NO_REASON  # or CHECKSUM or NOISE
        self._payload_model: Final = state.payload_model
        self._history: Final = history
        self._random_check: Final = RandomPayloadCheck(state.payload_model)
        signal_fields = [signal.definition.field for signal in state.signals]
        self._signal_bits: Final = make_frame(0, 0, build_field_mask(signal_fields))
        self._checks_checksum = state.message.get_level("checksum") == "enforce"
        self._checks_noise = state.message.get_level("noise") == "enforce"

    def has_checksum_mismatch(self, frame: Frame) -> bool:
        verifier = self._payload_model.checksum_verifier
        if verifier is None or not self._checks_checksum:
            return False
        return not (verifier.is_valid(frame) or is_blank(frame))  # an idle ECU may omit it

    def update_points(
        self, frame: Frame, surprisal: float, has_mismatch: bool, has_suspect_signal: bool
    ) -> None:
        random_count = self._count_random_bytes(frame, surprisal, has_mismatch)
        is_random = random_count >= MIN_RANDOM_BYTES
        is_checksum_invalid = has_mismatch and not self._is_mismatch_explained(
            frame, surprisal, has_suspect_signal
        )
        if is_random or is_checksum_invalid:
            points = min(random_count, i64(MAX_NOISE_POINTS))
            points += BAD_CHECKSUM_POINTS * i64(is_checksum_invalid)
            self.points = min(self.points + points, i64(CONFIRMATION_POINTS))
            if self.points == CONFIRMATION_POINTS:
                self.confirmed_reason = NOISE if is_random else CHECKSUM
        else:
            self.points = max(self.points - VALID_FRAME_POINTS, i64(0))
            self.confirmed_reason = NO_REASON

    def is_corroborated(self, page: PageState, frame: Frame) -> bool:
        """Whether `frame` shows that the last frame of `page` belongs to a coherent stream."""
        history, check = self._history, self._random_check
        if page.last_frame is history.last and not check.are_similar(
            history.previous, history.last
        ):
            return False
        return check.are_similar(page.last_frame, frame)

    def record_evidence(self, frame: Frame, evidence: Evidence) -> None:
        """Call only while `confirmed_reason` is set."""
        verifier = self._payload_model.checksum_verifier
        if verifier is not None and self.confirmed_reason is CHECKSUM:
            expected, observed = verifier.compute_checksum(frame), verifier.bit_field.read(frame)
            evidence.record_confirmed(CHECKSUM, float(expected), float(observed))
        else:
            last = self._history.last
            surprisal = self._payload_model.compute_content_surprisal(last, last, frame)
            evidence.record_confirmed(NOISE, NOISE_SURPRISAL_BITS, surprisal)

    def _is_mismatch_explained(
        self, frame: Frame, surprisal: float, has_suspect_signal: bool
    ) -> bool:
        """By an unidentified bit, in a coherent stream and outside any suspect signal."""
        history, check = self._history, self._random_check
        is_incoherent = (self.points > 0 or surprisal > NOISE_SURPRISAL_BITS) and not (
            check.are_similar(history.last, frame)
            and check.are_similar(history.previous, history.last)
            and check.are_similar(history.oldest, history.previous)
        )
        verifier = self._payload_model.checksum_verifier
        ignored_bits = self._signal_bits if has_suspect_signal else None
        return not (
            is_incoherent or verifier is None or verifier.is_identified(frame, ignored_bits)
        )

    def _count_random_bytes(self, frame: Frame, surprisal: float, has_mismatch: bool) -> i64:
        history = self._history
        if self.confirmed_reason is NOISE:
            return i64(MAX_NOISE_POINTS) * i64(self._is_still_random(frame, has_mismatch))
        if (
            self._checks_noise
            and surprisal > NOISE_SURPRISAL_BITS
            and history.oldest is not NO_FRAME
        ):
            return self._random_check.count_random_bytes(
                history.oldest, history.previous, history.last, frame
            )
        return 0

    def _is_still_random(self, frame: Frame, has_mismatch: bool) -> bool:
        """A resumed genuine stream resembles the last trusted frame or its own previous frame."""
        page_index = self._payload_model.find_page_index(frame)
        if page_index < 0:
            return True
        if self._random_check.are_similar(self._history.last, frame):
            return False
        trusted = self._payload_model.pages[page_index].trusted_frame
        return has_mismatch or not self._random_check.are_similar(trusted, frame)
