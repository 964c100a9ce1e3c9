"""The Python API. See docs/api.md."""

from gatewayd.api.guard import Guard, Judgement
from gatewayd.api.logs import judge_log, read_log
from gatewayd.api.models import evaluate, learn, load_model, save_model
from gatewayd.common.errors import UserError
from gatewayd.evaluation.readiness import Evaluation
from gatewayd.gateway.replay.in_memory import Log, Replay
from gatewayd.gateway.replay.scores import Score
from gatewayd.gateway.replay.user_detectors import Detector, Evidence, Observation
from gatewayd.logs.options import ReadOptions
from gatewayd.model.schema import Model
from gatewayd.telemetry.events import Event

__all__ = [
    "Detector", "Evaluation", "Event", "Evidence", "Guard", "Judgement", "Log", "Model",
    "Observation", "ReadOptions", "Replay", "Score", "UserError", "evaluate", "judge_log", "learn",
    "load_model", "read_log", "save_model",
]  # fmt: skip
