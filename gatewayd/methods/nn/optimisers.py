"""Gradient descent optimisers."""

import math
from typing import Protocol

import numpy as np

from gatewayd.methods.nn.arrays import Floats


class Optimiser(Protocol):
    def step(self, gradient: Floats, learning_rate: float) -> None:
        """Update the parameters. May overwrite `gradient`."""

    def end_epoch(self, validation_loss: float) -> None: ...


class Momentum:
    """Gradient descent with a fixed momentum."""

    INITIAL_MOMENTUM = 0.89

    def __init__(self, parameters: Floats) -> None:
        self.momentum = self.INITIAL_MOMENTUM
        self._parameters = parameters
        self._velocity = np.zeros_like(parameters)

    def step(self, gradient: Floats, learning_rate: float) -> None:
        gradient *= learning_rate
        self._velocity *= self.momentum
        self._velocity -= gradient
        self._parameters += self._velocity

    def end_epoch(self, validation_loss: float) -> None:
        pass


class AdaptiveMomentum(Momentum):
    """AM-DDAE's rule: more momentum while the validation loss falls, and less when it rises."""

    GROWTH, MAX_MOMENTUM = 1.1, 0.99
    DECAY, MIN_MOMENTUM = 0.9, 0.5
    _last_loss = math.inf

    def end_epoch(self, validation_loss: float) -> None:
        factor = self.GROWTH if validation_loss < self._last_loss else self.DECAY
        self.momentum = min(max(self.momentum * factor, self.MIN_MOMENTUM), self.MAX_MOMENTUM)
        self._last_loss = validation_loss


class Adam:
    """With Kingma and Ba's constants."""

    MEAN_DECAY, SQUARE_DECAY, EPSILON = 0.9, 0.999, 1e-8
    # A dead unit's moments would decay to subnormal numbers, which are many times slower.
    GRADIENT_FLOOR = 1e-15

    def __init__(self, parameters: Floats) -> None:
        self._parameters = parameters
        self._mean = np.zeros_like(parameters)
        self._square = np.zeros_like(parameters)
        self._steps = 0

    def step(self, gradient: Floats, learning_rate: float) -> None:
        self._steps += 1
        gradient += self.GRADIENT_FLOOR
        # Both moments are stored as decaying sums; their normalisation is folded into the rate.
        self._mean *= self.MEAN_DECAY
        self._mean += gradient
        self._square *= self.SQUARE_DECAY
        self._square += np.square(gradient, out=gradient)
        learning_rate *= (1 - self.MEAN_DECAY) / (1 - self.MEAN_DECAY**self._steps)
        learning_rate /= math.sqrt((1 - self.SQUARE_DECAY) / (1 - self.SQUARE_DECAY**self._steps))
        update = np.sqrt(self._square, out=gradient)
        update += self.EPSILON
        np.divide(self._mean, update, out=update)
        update *= learning_rate
        self._parameters -= update

    def end_epoch(self, validation_loss: float) -> None:
        pass
