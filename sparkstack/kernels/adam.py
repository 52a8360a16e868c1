"""One AdamW update and a running average of the weights, in a single pass."""

from __future__ import annotations

import numpy as np

from sparkstack.kernels.jit import jit


@jit(fastmath=True, error_model="numpy")
def adam_step(state: np.ndarray, step: int, rate: float, decay: float, averaging: float) -> None:
    """`state` is five float32 rows: weights, gradient, the two moments, and the averaged weights."""
    weights, gradient, first, second, average = state[0], state[1], state[2], state[3], state[4]
    size = np.float32(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    kept, share, tiny = np.float32(1 - rate * decay), np.float32(averaging), np.float32(1e-15)
    for j in range(len(weights)):
        slope = gradient[j] + tiny  # keeps a dead unit's moments from becoming denormal, which is slow
        first[j] += np.float32(0.1) * (slope - first[j])
        second[j] += np.float32(0.01) * (slope * slope - second[j])
        weights[j] = kept * weights[j] - size * first[j] / (np.sqrt(second[j]) + np.float32(1e-8))
        average[j] += share * (weights[j] - average[j])
