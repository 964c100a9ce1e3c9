"""Learns a model from the first seconds of the input, when none is given."""

import os
import signal
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import MICROSECOND, SECOND, UNTIMED_FLAG, Frame
from gatewayd.model.schema import Model

if TYPE_CHECKING:
    from multiprocessing.connection import Connection
    from multiprocessing.process import BaseProcess

WARM_UP_DURATION_NS = 20 * SECOND  # twenty periods of the slowest common messages
MAX_FRAMES_PER_SECOND = 50_000  # over two full buses; bounds memory if timestamps do not advance
UNTIMED_INTERVAL_NS = 500 * MICROSECOND  # a typical bus carries 2,000 frames a second
LEARNER_NICENESS = 5  # the frame path keeps priority


class InsufficientTrafficError(UserError):
    """The warm-up collected too little traffic to learn from."""


class _Learner(Struct):
    process: BaseProcess
    result_pipe: Connection  # carries None on success, or a UserError
    directory: tempfile.TemporaryDirectory[str]


class WarmUp:
    """Collects frames until it is full, then learns from them in a child process."""

    def __init__(self, channels: list[str], duration_ns: int = WARM_UP_DURATION_NS) -> None:
        self.frames: list[Frame] = []
        self.elapsed_ns = 0  # excludes gaps and timestamp jumps
        self._channels = channels
        self._duration_ns = duration_ns
        self._max_frames = MAX_FRAMES_PER_SECOND * max(duration_ns, SECOND) / SECOND
        self._learner: _Learner | None = None

    @property
    def is_full(self) -> bool:
        return self.elapsed_ns >= self._duration_ns or len(self.frames) >= self._max_frames

    def add_frames(self, frames: list[Frame]) -> bool:
        """Appends frames until the warm-up is full. Returns `is_full`."""
        for frame in frames:
            if self.is_full:
                break
            interval_ns = frame.timestamp_ns - self.frames[-1].timestamp_ns if self.frames else 0
            if frame.flags & UNTIMED_FLAG:
                self.elapsed_ns += UNTIMED_INTERVAL_NS
            elif abs(interval_ns) <= SECOND:
                self.elapsed_ns += interval_ns
            self.frames.append(frame)
        return self.is_full

    def start_learning(self) -> None:
        import multiprocessing

        # A forked child inherits the frames, so the caller does not block on serialising them.
        context = multiprocessing.get_context("fork")
        read_end, write_end = context.Pipe(duplex=False)
        directory = tempfile.TemporaryDirectory(prefix="gatewayd-")
        model_directory = Path(directory.name, "model")
        process = context.Process(target=self._run_learner, args=(model_directory, write_end))
        process.start()
        write_end.close()
        self._learner = _Learner(process, read_end, directory)

    def poll_model(self, wait: bool = False) -> Model | None:
        """Returns None while learning. Raises InsufficientTrafficError or another UserError."""
        from gatewayd.model.storage import load_model

        learner = self._learner
        assert learner, "start_learning() must be called first"
        if not learner.result_pipe.poll(None if wait else 0):
            return None
        try:
            if error := learner.result_pipe.recv():
                raise error
            return load_model(Path(learner.directory.name, "model"), lazy=True)
        except EOFError:
            raise UserError("learning from the warm-up failed; give a --model") from None
        finally:
            self.close()

    def close(self) -> None:
        """Stops the child process, if it is running."""
        if learner := self._learner:
            self._learner = None
            learner.process.kill()
            learner.process.join()
            learner.result_pipe.close()
            learner.directory.cleanup()

    def _run_learner(self, model_directory: Path, result_pipe: Connection) -> None:
        signal.set_wakeup_fd(-1)  # the inherited descriptor wakes the parent's event loop
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.nice(LEARNER_NICENESS)
        from gatewayd.learning import learn
        from gatewayd.learning.recording import InMemoryRecording
        from gatewayd.model.storage import save_model

        try:
            recording = InMemoryRecording("the warm-up", self._channels, self.frames)
            save_model(learn.learn_model([recording]), model_directory)
            result_pipe.send(None)
        except learn.InsufficientTrafficError as error:
            result_pipe.send(InsufficientTrafficError(str(error)))
        except learn.ContaminatedTrafficError as error:
            result_pipe.send(UserError(f"{error}; give a --model, learned from clean traffic"))
        except (UserError, OSError) as error:
            message = f"learning from the warm-up failed: {error}; give a --model"
            result_pipe.send(UserError(message))
