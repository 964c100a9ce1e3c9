"""Evaluates python-can messages one at a time."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import can

from gatewayd.api.arguments import PathLike, to_policy
from gatewayd.engine.verdict import ACTION_NAMES, LEVEL_NAMES, NO_REASON
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.messages import from_message, to_message
from gatewayd.model.schema import Model

Level = Literal["ok", "suspect", "attack"]
Action = Literal["pass", "drop", "repair"]


@dataclass(frozen=True, slots=True)
class Judgement:
    message: can.Message
    verdict: Level
    action: Action
    forward: can.Message | None  # the original message, its repaired copy, or None
    score: float  # the PD-ML distance, where 1 is the ID's threshold
    reason: str  # empty if there is no evidence
    explanation: str


class Guard(can.Listener):
    """Evaluates messages in arrival order, as `protect` mode does. Thread-safe.

    As a `can.Listener`, it passes each judgement to `on_judgement`.
    """

    def __init__(
        self,
        model: Model,
        on_judgement: Callable[[Judgement], object] | None = None,
        *,
        config: PathLike | None = None,
    ) -> None:
        self._on_judgement = on_judgement
        self._diagnostics = ReadDiagnostics("the messages")
        self._pipeline = PipelineAdapter(to_policy(config), self._diagnostics.channels, model)
        self._lock = threading.Lock()

    def judge(self, message: can.Message) -> Judgement:
        """Evaluates `message`, using its `timestamp` and `channel`.

        Raises ValueError if its ID, length or timestamp is invalid.
        """
        channel = message.channel or 0
        with self._lock:
            channel_index = self._diagnostics.register_channel(
                f"can{channel}" if isinstance(channel, int) else str(channel)
            )
            frame = from_message(message, channel_index)
            forwarded = self._pipeline.process_frame(frame)
            self._pipeline.take_events()  # discarded, to bound memory
            verdict = self._pipeline.verdict
            forward = message if forwarded is frame else None
            if forwarded is not None and forwarded is not frame:
                forward = to_message(forwarded)
                forward.channel = message.channel
            return Judgement(
                message,
                LEVEL_NAMES[verdict.level],
                ACTION_NAMES[verdict.action],
                forward,
                verdict.score,
                "" if verdict.reason is NO_REASON else verdict.reason.name,
                "" if verdict.reason is NO_REASON else verdict.format_explanation(),
            )

    def take_notices(self) -> list[str]:
        """Returns and clears the engine's notices, such as a model mismatch."""
        with self._lock:
            return self._pipeline.take_notices()

    def on_message_received(self, msg: can.Message) -> None:
        judgement = self.judge(msg)
        if self._on_judgement:
            self._on_judgement(judgement)
