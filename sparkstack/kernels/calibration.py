"""Platt scaling for one probability, and temperature scaling for rows of class probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparkstack.kernels.losses import SMALLEST_PROBABILITY, mean_and_error, row_losses

_BOUNDS = [(0.05, 20.0), (-20.0, 20.0)]  # a positive slope keeps the order of rows
_CHECK_FOLDS = 5


def _log(probabilities: Any, ops: Any = np) -> Any:
    return ops.log(ops.maximum(probabilities, SMALLEST_PROBABILITY))


def platt(probability: Any, slope: float, offset: float, ops: Any = np) -> Any:
    """`ops` is as in `kernels.blending`."""
    log_odds = _log(probability, ops) - _log(1 - probability, ops)
    return 1 / (1 + ops.exp(-ops.maximum(log_odds * slope + offset, -700.0)))


def calibrated(probabilities: np.ndarray, scaling: Sequence[float]) -> np.ndarray:
    if probabilities.ndim == 1:
        return platt(probabilities, *scaling)
    logs = _log(probabilities)
    powers = np.exp(scaling[0] * (logs - logs.max(axis=1, keepdims=True)))
    return powers / powers.sum(axis=1, keepdims=True)


def fit_scaling(probabilities: np.ndarray, labels: np.ndarray, row_weights: np.ndarray) -> list[float]:
    """The slope and offset, or the inverse temperature, with the lowest log loss."""
    from scipy.optimize import minimize
    from scipy.special import expit, softmax

    shares, rows = row_weights / row_weights.sum(), np.arange(len(labels))
    binary = probabilities.ndim == 1
    logs = _log(probabilities) - _log(1 - probabilities) if binary else _log(probabilities)

    def platt_loss(scaling: np.ndarray) -> tuple[float, list[float]]:
        margins = scaling[0] * logs + scaling[1]
        errors = shares * (expit(margins) - labels)
        return shares @ (np.logaddexp(0, margins) - labels * margins), [errors @ logs, errors.sum()]

    def temperature_loss(scaling: np.ndarray) -> tuple[float, list[float]]:
        scaled, truth = softmax(scaling[0] * logs, axis=1), (rows, labels.astype(np.int64))
        slope = shares @ (np.einsum("ij,ij->i", scaled, logs) - logs[truth])
        return -shares @ np.log(np.maximum(scaled[truth], 1e-300)), [slope]

    loss, start = (platt_loss, [1.0, 0.0]) if binary else (temperature_loss, [1.0])
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=_BOUNDS[: len(start)]).x.tolist()


def scaling_that_helps(
    task: str, probabilities: np.ndarray, labels: np.ndarray, row_weights: np.ndarray, tags: np.ndarray
) -> list[float] | None:
    """`fit_scaling`, if it lowers the cross-validated loss by more than one paired standard error."""
    distinct, places = np.unique(tags, return_inverse=True)
    folds = (places if len(distinct) > 1 else np.arange(len(labels))) % _CHECK_FOLDS
    if not folds.any():
        return None
    checked = np.empty_like(probabilities)
    for fold in np.unique(folds):
        held = folds == fold
        scaling = fit_scaling(probabilities[~held], labels[~held], row_weights[~held])
        checked[held] = calibrated(probabilities[held], scaling)
    gains = row_losses(task, labels, probabilities) - row_losses(task, labels, checked)
    gain, error = mean_and_error(gains, row_weights)
    return fit_scaling(probabilities, labels, row_weights) if gain > error else None
