"""The one loss by which models are chosen: log loss for classes, squared error for numbers."""

from __future__ import annotations

import numpy as np

SMALLEST_PROBABILITY = 1e-15


def row_losses(task: str, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Each row's loss, so that two models can be compared in pairs. `labels` are class numbers or values."""
    if task == "regression":
        return (predictions - labels) ** 2
    if task == "binary":
        likelihood = np.where(labels == 1, predictions, 1 - predictions)
    else:
        likelihood = predictions[np.arange(len(labels)), labels.astype(np.int64)]
    return -np.log(np.maximum(likelihood, SMALLEST_PROBABILITY))


def mean_and_error(values: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """The weighted mean and its standard error."""
    shares = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    mean = float(shares @ values)
    return mean, float(np.sqrt(np.sum((shares * (values - mean)) ** 2)))
