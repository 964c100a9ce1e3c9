"""Provides a live gateway's model: from disk, at start-up and each reload, or from a warm-up.

A new model and its engine are built in a worker thread. Compiled code and decoding hold the GIL, so
the thread works in short steps and sleeps between them; otherwise frames would expire.
"""

import asyncio
import os
import time
from collections.abc import Callable, Generator
from pathlib import Path

from gatewayd.common.errors import UserError
from gatewayd.engine.engine import Engine, build_engine_in_steps
from gatewayd.frames.frame import Frame
from gatewayd.gateway.config import Settings
from gatewayd.gateway.live.memory import suspend_collection
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.gateway.rules.compiler import compile_rules
from gatewayd.gateway.warm_up import InsufficientTrafficError, WarmUp
from gatewayd.model.repair_network import OnnxRepairNetwork
from gatewayd.model.schema import Model
from gatewayd.model.storage import load_model, load_model_in_steps
from gatewayd.telemetry.reporter.base import Reporter

LEARNING_POLL_SECONDS = 0.25
SLEEP_PER_CPU_SECOND = 4  # leaves the frame path 80 % of the time, enough for two full buses
MIN_SLEEP_SECONDS = 0.002  # after a step, so that the frame path can drain its backlog

type ModelSwitch = Callable[[PipelineAdapter], None]


class ModelLoader:
    def __init__(self, settings: Settings, allow_warm_up: bool = True) -> None:
        self._channels = list(settings.bus)
        self._warm_up = WarmUp(self._channels) if allow_warm_up and not settings.model else None
        self._learning_task: asyncio.Task[None] | None = None
        if allow_warm_up:
            _import_onnxruntime()
        self._change_times = _get_change_times(settings.model)
        self.initial_model = load_model(settings.model) if settings.model else None
        self._model = self.initial_model
        self._digest = self.initial_model.digest if self.initial_model else ""

    @property
    def is_warming_up(self) -> bool:
        return self._warm_up is not None

    def prepare_reload(self, settings: Settings) -> ModelSwitch:
        """Blocks on the disk. An unchanged model keeps its engine, with all its state.

        Raises UserError if a rule does not fit the model, so that the switch cannot fail.
        """
        if settings.model is None and self._digest:
            raise UserError("the model was removed from the settings, which requires a restart")
        change_times = _get_change_times(settings.model)
        if settings.model is None or (change_times and change_times == self._change_times):
            compile_rules(settings.rule, self._model)
            return lambda pipeline: None
        with suspend_collection():
            model = _run_throttled(load_model_in_steps(settings.model, lazy=True))
            compile_rules(settings.rule, model)
            engine = _run_throttled(self._build_engine(model))

        def switch_model(pipeline: PipelineAdapter) -> None:
            self._change_times = change_times
            if model.digest != self._digest:
                self.close()
                self._model, self._digest = model, model.digest
                pipeline.set_model(model, True, engine)
            else:
                engine.close()

        return switch_model

    def feed_warm_up(
        self, frames: list[Frame], pipeline: PipelineAdapter, reporter: Reporter
    ) -> None:
        if self._warm_up and not self._learning_task and self._warm_up.add_frames(frames):
            learning = self._learn_model(self._warm_up, pipeline, reporter)
            self._learning_task = asyncio.create_task(learning)

    def close(self) -> None:
        if self._learning_task is not None:
            self._learning_task.cancel()
        if self._warm_up is not None:
            self._warm_up.close()
            self._warm_up = None

    def _build_engine(self, model: Model) -> Generator[None, None, Engine]:
        for network in model.repair_networks.values():
            if isinstance(network, OnnxRepairNetwork):
                network.start()
                yield
        return (yield from build_engine_in_steps(model, self._channels))

    async def _learn_model(
        self, warm_up: WarmUp, pipeline: PipelineAdapter, reporter: Reporter
    ) -> None:
        try:
            warm_up.start_learning()
            model: Model | None = None
            while model is None:
                await asyncio.sleep(LEARNING_POLL_SECONDS)
                model = await asyncio.to_thread(warm_up.poll_model)
            engine = await asyncio.to_thread(_run_throttled, self._build_engine(model))
            pipeline.set_model(model, False, engine)
        except InsufficientTrafficError:
            self._warm_up, self._learning_task = WarmUp(self._channels), None
        except (UserError, OSError) as error:
            warm_up.frames.clear()
            message = f"{error}; until then only floods and fuzzing are reported"
            reporter.log_message("error", message)
        else:
            self._warm_up = None
            message = f"warmed up on {len(model.messages)} IDs; findings are reported"
            reporter.log_message("info", message)


def _run_throttled[T](steps: Generator[None, None, T]) -> T:
    """Exhausts `steps`, sleeping after each in proportion to its CPU time."""
    while True:
        start_time = time.thread_time()
        try:
            next(steps)
        except StopIteration as stop:
            result: T = stop.value
            return result
        time.sleep(max(SLEEP_PER_CPU_SECOND * (time.thread_time() - start_time), MIN_SLEEP_SECONDS))


def _get_change_times(directory: Path | None) -> dict[Path, int]:
    return {path: path.stat().st_ctime_ns for path in directory.glob("*")} if directory else {}


def _import_onnxruntime() -> None:
    """Loading a shared library blocks every thread, so it is done before forwarding starts."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime  # noqa: F401
