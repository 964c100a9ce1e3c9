"""Decides on which IDs a payload counts as a request.

On a reserved or configured ID every request counts. Any other ID may carry ordinary data, and
dropping that is worse than passing a request: there, the ID's recent frames must all conform.
"""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64, u8

from gatewayd.engine.detectors.diagnostics.calibration import parse_calibration_request
from gatewayd.engine.detectors.diagnostics.j1939 import (
    PURPOSES,
    J1939RequestParser,
    is_j1939_command_id,
    is_j1939_request_id,
)
from gatewayd.engine.detectors.diagnostics.uds import (
    MODIFYING_SERVICES,
    has_irregular_padding,
    is_obd_request,
    is_read_request,
    is_tester_frame,
    parse_uds_request,
)
from gatewayd.engine.diagnostic_request import NO_ADDRESS, DiagnosticRequest
from gatewayd.engine.evidence import Evidence
from gatewayd.engine.state.bus import MIN_TIMESTAMP_NS
from gatewayd.engine.state.payload import NO_FRAME
from gatewayd.engine.state.random_payload import are_payloads_similar
from gatewayd.engine.transport import ccp, xcp
from gatewayd.engine.transport.calibration import NO_PROTOCOL, XCP
from gatewayd.engine.transport.canopen import NODE_MASK, SDO_SERVER_BASE
from gatewayd.engine.transport.conformance import EXPECTED, PLAUSIBLE, is_padded_from
from gatewayd.engine.transport.identifiers import (
    MAX_STANDARD_ID,
    has_address_byte,
    is_diagnostic_id,
    is_j1939_network,
    is_manufacturer_id,
    is_mixed_addressing_id,
)
from gatewayd.engine.transport.iso_tp import (
    CONSECUTIVE_FRAME,
    FIRST_FRAME,
    FLOW_CONTROL_BYTES,
    FLOW_CONTROL_FRAME,
    get_frame_type,
    is_flow_control,
)
from gatewayd.engine.transport.tracker import ProtocolSessions, ProtocolTracker
from gatewayd.engine.verdict import DIAGNOSTIC
from gatewayd.frames.frame import (
    EXTENDED_FLAG,
    REMOTE_FLAG,
    SECOND,
    Frame,
    format_can_id,
    make_frame,
)
from gatewayd.model.schema import Message

# From here up, manufacturers' IDs mostly carry diagnostics; lower ones mostly ordinary messages.
MIN_DEDICATED_ID: Final = 0x6F0
ORDINARY_MEMORY_NS: Final = 30 * SECOND  # longer than the period of any ordinary message
GAP_TOLERANCE_FRACTION: Final = 0.1  # jitter between two gaps of a periodic sender
MAX_SIMILAR_REPEATS: Final = 1  # at a steady interval, of a form that is not distinctive
MAX_IDENTICAL_REPEATS: Final = 32  # of any form; no tester retries this often
MAX_TRACKED_IDS: Final = 4096  # twice the standard IDs, which are never evicted
FULL_SINGLE_FRAME_PCI: Final = 0x07
CONTINUE_TO_SEND_PCI: Final = 0x30

# Every value of `DiagnosticRequest.service`.
SERVICE_NAMES: Final = (*[f"{sid:02X}" for sid in MODIFYING_SERVICES], *PURPOSES, "XCP", "CCP")


@final
class DiagnosticIdState:
    """Written only by `DiagnosticsDetector`."""

    def __init__(self, can_id: i64, sessions: ProtocolSessions) -> None:
        self.protocols: Final = ProtocolTracker(can_id, sessions, True)
        self.pending_request: DiagnosticRequest | None = None  # whose consecutive frames follow
        self.pending_pci_index: i64 = 0
        self.pending_address: i64 = 0  # the first byte of its frames, if that is an address
        self.implausible_time: i64 = MIN_TIMESTAMP_NS  # of a legal frame that no tester sends
        self.similar_count: i64 = 0  # consecutive frames at a steady interval
        self.identical_count: i64 = 0
        self._last_frame = NO_FRAME
        self._last_gap = 0.0

    def count_repeats(self, frame: Frame) -> None:
        last = self._last_frame
        gap = float(frame.timestamp_ns - last.timestamp_ns)
        is_on_time = abs(gap - self._last_gap) < GAP_TOLERANCE_FRACTION * gap
        is_similar = are_payloads_similar(last, frame)
        # One late frame does not end a periodic stream.
        self.similar_count = self.similar_count + is_on_time if is_similar else i64(0)
        is_identical = frame.has_same_payload(last)
        self.identical_count = self.identical_count + is_on_time if is_identical else i64(0)
        self._last_frame, self._last_gap = frame, gap

    def is_periodic(self, request: DiagnosticRequest) -> bool:
        if request.is_distinctive:
            return self.identical_count >= MAX_IDENTICAL_REPEATS
        return self.similar_count >= MAX_SIMILAR_REPEATS

    def sends_xcp_commands(self) -> bool:
        calibration = self.protocols.calibration
        return calibration is not None and calibration.role.protocol == XCP

    def has_ordinary_data(self, now: i64) -> bool:
        return (
            abs(now - max(self.protocols.ordinary_time, self.implausible_time)) < ORDINARY_MEMORY_NS
        )


@final
class DiagnosticsDetector:
    """Call `configure` first. Sessions survive a later call, as on a reload."""

    def __init__(self) -> None:
        self._sessions: Final = ProtocolSessions()
        self._j1939: Final = J1939RequestParser()
        self._states: dict[int, DiagnosticIdState] = {}
        self._configured_ids: set[int] = set()
        self._may_be_j1939 = True
        self._ordinary_ids: set[int] = set()
        # The same set, for standard IDs: a clean frame then costs no hash.
        self._is_ordinary: Final = vec[u8]([0] * (MAX_STANDARD_ID + 1))

    def configure(self, configured_ids: set[int], messages: list[Message]) -> None:
        """`configured_ids` are diagnostic by configuration. `messages` are those of the model."""
        self._configured_ids = configured_ids
        extended_ids = [message.can_id for message in messages if message.can_id & EXTENDED_FLAG]
        self._may_be_j1939 = not extended_ids or is_j1939_network(extended_ids)
        self._ordinary_ids = {
            message.can_id
            for message in messages
            if not (self._is_reserved(message.can_id) or self._carries_read_requests(message))
        }
        for can_id in range(MAX_STANDARD_ID + 1):
            self._is_ordinary[can_id] = u8(can_id in self._ordinary_ids)

    def is_inspected(self, can_id: i64) -> bool:
        """Whether `evaluate_frame` applies to the frames of `can_id`."""
        if can_id <= MAX_STANDARD_ID:
            return not self._is_ordinary[can_id]
        return not can_id & REMOTE_FLAG and can_id not in self._ordinary_ids

    def evaluate_frame(self, frame: Frame, evidence: Evidence) -> None:
        request = self._find_request(frame)
        if request is not None:
            evidence.record_confirmed(DIAGNOSTIC, 0.0, 0.0)
            evidence.request = request
            evidence.subject = request.describe(format_can_id(frame.can_id))

    def _is_reserved(self, can_id: i64) -> bool:
        is_standardized = is_diagnostic_id(can_id) or is_mixed_addressing_id(can_id)
        return is_standardized or can_id in self._configured_ids

    def _carries_read_requests(self, message: Message) -> bool:
        """Whether a tester or a logger was using this ID during learning."""
        can_id = message.can_id
        frames = [make_frame(0, can_id, page.typical_payload) for page in message.pages]
        if is_j1939_request_id(can_id):
            return all(self._j1939.parse_request(frame) is None for frame in frames)
        return is_manufacturer_id(can_id) and all(is_read_request(frame) for frame in frames)

    def _find_request(self, frame: Frame) -> DiagnosticRequest | None:
        can_id, now = frame.can_id, frame.timestamp_ns
        is_reserved = self._is_reserved(can_id)
        if is_j1939_request_id(can_id):
            return self._j1939.parse_request(frame)
        if self._may_be_j1939 and is_j1939_command_id(can_id):
            return self._find_j1939_command(frame)
        is_in_range = is_reserved or is_manufacturer_id(can_id)
        if not (is_in_range or _may_open_session(frame) or can_id in self._states):
            return None
        state = self._get_state(can_id)
        grade = state.protocols.grade_frame(frame, now)
        if request := self._find_calibration_request(state, frame):
            return request
        if not is_in_range:
            return None
        if state.pending_request is not None and _continues_request(state, frame):
            return state.pending_request if is_reserved or grade == EXPECTED else None
        if is_reserved:
            return _find_reserved_request(state, frame, grade)
        return _find_manufacturer_request(state, frame, grade)

    def _find_j1939_command(self, frame: Frame) -> DiagnosticRequest | None:
        request = self._j1939.parse_request(frame)
        state = self._get_state(frame.can_id)
        state.count_repeats(frame)
        return None if request is None or state.is_periodic(request) else request

    def _find_calibration_request(
        self, state: DiagnosticIdState, frame: Frame
    ) -> DiagnosticRequest | None:
        """An unanswered CONNECT counts only where ordinary data is unlikely to imitate it."""
        calibration, can_id = state.protocols.calibration, frame.can_id
        if calibration is None or calibration.role.protocol == NO_PROTOCOL:
            return None
        role = calibration.role
        is_distinctive = role.protocol == XCP and not state.has_ordinary_data(frame.timestamp_ns)
        if role.is_confirmed or (is_distinctive and is_manufacturer_id(can_id)):
            return parse_calibration_request(frame, role.protocol)
        return None

    def _get_state(self, can_id: i64) -> DiagnosticIdState:
        state = self._states.get(can_id)
        if state is None:
            if len(self._states) >= MAX_TRACKED_IDS:
                self._states = {i: s for i, s in self._states.items() if i <= MAX_STANDARD_ID}
            state = self._states[can_id] = DiagnosticIdState(can_id, self._sessions)
        return state


def _may_open_session(frame: Frame) -> bool:
    """The response to either CONNECT starts with the same byte as XCP's command."""
    is_sdo_response = frame.can_id & ~NODE_MASK == SDO_SERVER_BASE
    return is_sdo_response or frame.get_byte(0) in (xcp.CONNECT, ccp.CONNECT)


def _continues_request(state: DiagnosticIdState, frame: Frame) -> bool:
    """Ends the pending request unless `frame` is one of its consecutive frames."""
    pci_index = state.pending_pci_index
    if pci_index and frame.get_byte(0) != state.pending_address:
        return False
    if get_frame_type(frame, pci_index) == CONSECUTIVE_FRAME:
        return True
    state.pending_request = None
    return False


def _start_request(
    state: DiagnosticIdState, frame: Frame, pci_index: i64, is_strict: bool
) -> DiagnosticRequest | None:
    request = parse_uds_request(frame, pci_index, is_strict)
    if request is not None and get_frame_type(frame, pci_index) == FIRST_FRAME:
        state.pending_request, state.pending_pci_index = request, pci_index
        state.pending_address = frame.get_byte(0)
    return request


def _find_reserved_request(
    state: DiagnosticIdState, frame: Frame, grade: i64
) -> DiagnosticRequest | None:
    """An ECU may accept an illegal size, so sizes matter only to choose the addressing mode."""
    can_id = frame.can_id
    if is_mixed_addressing_id(can_id):
        return _start_request(state, frame, 1, False)
    if is_diagnostic_id(can_id):
        has_address = get_frame_type(frame, 0) > FLOW_CONTROL_FRAME
        return _start_request(state, frame, i64(has_address), False)
    return _find_request_in_either_mode(state, frame, grade, True)


def _find_manufacturer_request(
    state: DiagnosticIdState, frame: Frame, grade: i64
) -> DiagnosticRequest | None:
    can_id = frame.can_id
    state.count_repeats(frame)
    if grade == EXPECTED and not has_address_byte(can_id):
        return None
    if state.has_ordinary_data(frame.timestamp_ns):
        return None
    is_dedicated = can_id >= MIN_DEDICATED_ID or has_address_byte(can_id)
    request = _find_request_in_either_mode(state, frame, grade, is_dedicated)
    if request is None:
        is_calibration = state.sends_xcp_commands()
        if grade == PLAUSIBLE and not (
            is_calibration or _fits_tester(frame, 0) or _fits_tester(frame, 1)
        ):
            state.implausible_time = frame.timestamp_ns
        return None
    if _is_probable_request(request, frame, is_dedicated) and not state.is_periodic(request):
        return request
    return None  # the consecutive frames of a first frame still count, and confirm it


def _fits_tester(frame: Frame, pci_index: i64) -> bool:
    is_transfer_frame = get_frame_type(frame, pci_index) == CONSECUTIVE_FRAME
    is_transfer_frame = is_transfer_frame and (pci_index == 0 or has_address_byte(frame.can_id))
    return (
        is_transfer_frame or is_flow_control(frame, pci_index) or is_tester_frame(frame, pci_index)
    )


def _is_probable_request(request: DiagnosticRequest, frame: Frame, is_dedicated: bool) -> bool:
    if is_obd_request(request) and not has_address_byte(frame.can_id):
        return False
    if request.is_distinctive:
        return True
    pci_index = i64(request.ecu_address != NO_ADDRESS)
    if pci_index and not has_address_byte(frame.can_id):
        return False
    return is_tester_frame(frame, pci_index) and (
        is_dedicated or not has_irregular_padding(frame, pci_index)
    )


def _find_request_in_either_mode(
    state: DiagnosticIdState, frame: Frame, grade: i64, allows_address: bool
) -> DiagnosticRequest | None:
    """An address byte may have any value, so one frame can be legal in both addressing modes."""
    if allows_address and _is_addressed_flow_control(frame, grade):
        return None
    if has_address_byte(frame.can_id):
        return _start_request(state, frame, 1, True) or _start_request(state, frame, 0, True)
    request = _start_request(state, frame, 0, True)
    if request is None and allows_address and grade != EXPECTED:
        return _start_request(state, frame, 1, True)
    return request


def _is_addressed_flow_control(frame: Frame, grade: i64) -> bool:
    """`03 30 01 01` is also a KWP2000 request, unless a first frame has just asked for it."""
    is_improbable_request = frame.get_byte(0) >= FULL_SINGLE_FRAME_PCI or frame.get_byte(2) == 0
    return (
        frame.get_byte(1) == CONTINUE_TO_SEND_PCI
        and is_flow_control(frame, 1)
        and is_padded_from(frame, 1 + FLOW_CONTROL_BYTES)
        and (grade == EXPECTED or is_improbable_request)
    )
