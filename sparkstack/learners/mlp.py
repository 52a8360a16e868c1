"""A multilayer perceptron in NumPy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from sparkstack.kernels.margins import LOSSES
from sparkstack.kernels.threads import serial_blas
from sparkstack.learners.base import Learner, Model, Shape
from sparkstack.learners.design import Design
from sparkstack.learners.linear import label_scale
from sparkstack.learners.matrix import Matrix, Target
from sparkstack.learners.network import (
    Checkpoints,
    Network,
    prior_margins,
    require_widths,
    squashed,
    stopping_split,
    training_labels,
)
from sparkstack.learners.settings import require_number
from sparkstack.records import record

MAX_INDICATORS = 256
MAX_RAMPS = 192
ROWS_SEEN = 650_000  # over all epochs, unless their number is given
LARGE_BATCH = 512
CHECKS = 30  # of the held rows, over a full run
PATIENCE = 5
RAMP_HEIGHT = 0.25  # low, so that a smooth trend is learnt from the number itself first
INPUT_NOISE = 0.1  # for classes only: it blurs the fine detail that a numeric label needs
LABEL_SMOOTHING = 0.03  # for several classes; the temperature takes it out again


class MLP(Learner):
    """A ReLU network for smooth tables, trained by AdamW with a falling rate. It needs no PyTorch.

    Each number enters standardised, and as ramps between its quantiles (Gorishniy et al., 2022). Of one-hot
    and sparse columns it sees the 256 commonest; `EmbeddingNet` suits more. The model is the running average
    of the weights that did best on an inner split.

    hidden_layer_sizes: the width of each hidden layer.
    epochs: the most passes over the rows. If None, about 650,000 rows are seen, in 2 to 100 passes.
    learning_rate, weight_decay: AdamW's; the rate is the peak.
    bins: the most ramps for a number; 0 for none.
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] = (192, 192, 192),
        epochs: int | None = None,
        learning_rate: float = 5e-3,
        weight_decay: float = 0.08,
        bins: int = 16,
        seed: int = 0,
    ) -> None:
        require_widths(self, "hidden_layer_sizes", hidden_layer_sizes)
        if epochs is not None:
            require_number(self, "epochs", epochs, 1, whole=True)
        require_number(self, "learning_rate", learning_rate, 1e-9, 1)
        require_number(self, "weight_decay", weight_decay, 0, 1)
        require_number(self, "bins", bins, 0, whole=True)
        require_number(self, "seed", seed, 0, whole=True)
        super().__init__(
            hidden_layer_sizes=hidden_layer_sizes,
            epochs=epochs,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            bins=bins,
            seed=seed,
        )
        self.hidden, self.epochs, self.bins, self.seed = hidden_layer_sizes, epochs, bins, seed
        self.learning_rate, self.weight_decay = learning_rate, weight_decay

    def _epochs(self, rows: int) -> int:
        return self.epochs or int(np.clip(round(ROWS_SEEN / max(rows, 1)), 2, 100))

    def cost(self, shape: Shape) -> float:
        features = (
            shape.slots + min(shape.slots * self.bins, MAX_RAMPS) + (MAX_INDICATORS if shape.entries else 0)
        )
        weights = sum(a * b for a, b in pairwise([features, *self.hidden, shape.outputs]))
        return (3e-6 + 1e-10 * weights) * shape.rows * self._epochs(shape.rows)

    def _fit(self, inputs: Matrix, target: Target, threads: int) -> Model:
        train, held = stopping_split(target, self.seed)
        encoder = Ramps.fit(Design.of(inputs, target), inputs, self.bins)
        random = np.random.default_rng(self.seed)
        trainer = _Trainer([encoder.width, *self.hidden, target.width], target, random)
        held_features, checkpoints = (
            encoder.features(inputs, held[:20_000]),
            Checkpoints(target.take(held[:20_000])),
        )
        size = int(np.clip(len(train) // 16, 16, 128 if len(train) < 100_000 else LARGE_BATCH))
        steps = self._epochs(len(train)) * -(-len(train) // size)
        with serial_blas():
            checkpoints.offer(trainer.average, trainer.average.margins(held_features))
            for step, (rows, features) in enumerate(_batches(encoder, inputs, train, size, random), 1):
                rate = self.learning_rate * min(step / (0.05 * steps), (1.01 - step / steps) / 0.96)
                trainer.step(
                    rows, features, rate, self.weight_decay, max(1 / (0.03 * steps + 1), 4 / (step + 3))
                )
                if (steps - step) % -(-steps // CHECKS) == 0:
                    checkpoints.offer(trainer.average, trainer.average.margins(held_features))
                if step == steps or checkpoints.stale == PATIENCE:
                    break
        return MLPModel(encoder, checkpoints.kept)


def _batches(
    encoder: Ramps, inputs: Matrix, train: np.ndarray, size: int, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Shuffled rows and their features, without end. Only a few batches are encoded at a time."""
    while True:
        batches = np.array_split(random.permutation(train), -(-len(train) // size))
        for start in range(0, len(batches), 16):
            group = batches[start : start + 16]
            features = encoder.features(inputs, np.concatenate(group))
            yield from zip(
                group,
                np.split(features, np.cumsum([len(rows) for rows in group[:-1]], dtype=int)),
                strict=True,
            )


class _Trainer:
    """Weights, gradients and averages as views into one array, which one kernel call updates."""

    def __init__(self, widths: list[int], target: Target, random: np.random.Generator) -> None:
        shapes = list(pairwise(widths))
        ends = np.cumsum([(rows + 1) * columns for rows, columns in shapes])
        self.state = np.zeros((5, ends[-1]), dtype=np.float32)

        def view(row: np.ndarray) -> Network:
            layers = [
                part.reshape(-1, width)
                for part, width in zip(np.split(row, ends[:-1]), widths[1:], strict=True)
            ]
            return Network(
                [layer[1:] for layer in layers], [layer[0] for layer in layers], target.task, *scale
            )

        scale = label_scale(target)
        self.network, self.gradient, self.average = (
            view(self.state[0]),
            view(self.state[1]),
            view(self.state[4]),
        )
        for weights in self.network.weights[:-1]:
            weights[:] = random.normal(scale=max(len(weights), 1) ** -0.5, size=weights.shape)
        self.network.biases[-1][:] = prior_margins(target)
        self.state[4] = self.state[0]
        self.labels, self.row_weights = training_labels(target)
        # Drawn once and read from a random place, which is far cheaper than fresh numbers.
        self.noise = INPUT_NOISE * random.standard_normal(4 * LARGE_BATCH * widths[0], dtype=np.float32)
        self.random, self.steps = random, 0

    def step(
        self, rows: np.ndarray, features: np.ndarray, rate: float, decay: float, averaging: float
    ) -> None:
        from sparkstack.kernels.adam import adam_step

        task = self.network.task
        if task != "regression":
            start = self.random.integers(len(self.noise) - features.size + 1)
            features += self.noise[start : start + features.size].reshape(features.shape)
        *layers, margins = self.network.activations(features)
        slopes = LOSSES[task](margins, self.labels[rows])[1]
        if task == "multiclass":
            slopes -= LABEL_SMOOTHING / slopes.shape[1]
            slopes[np.arange(len(rows)), self.labels[rows].astype(np.int64)] += LABEL_SMOOTHING
        slopes *= self.row_weights[rows, None] / len(rows)
        for number in reversed(range(len(layers))):
            np.matmul(layers[number].T, slopes, out=self.gradient.weights[number])
            slopes.sum(axis=0, out=self.gradient.biases[number])
            if number:
                slopes = np.dot(slopes, self.network.weights[number].T)
                slopes *= layers[number] > 0
        self.steps += 1
        adam_step(self.state, self.steps, rate, decay, averaging)


@record("ramps")
class Ramps:
    """Network inputs: each number, its ramps between quantiles, and the commonest indicators."""

    design: Design
    slots: np.ndarray  # of each ramp
    middles: np.ndarray
    slopes: np.ndarray
    indicators: int

    @staticmethod
    def fit(design: Design, inputs: Matrix, bins: int) -> Ramps:
        sample = design.encode(inputs, np.arange(0, len(inputs), 1 + len(inputs) // 20_000)).numbers
        varying = np.flatnonzero(design.factors)
        bins = min(bins, MAX_RAMPS // max(len(varying), 1), len(inputs) // 200)
        ramps = []
        for slot in varying:
            edges = np.unique(np.quantile(sample[:, slot], np.linspace(0, 1, bins + 1), method="nearest"))
            if len(edges) > 2:
                ramps += [
                    (slot, (low + high) / 2, 2 / max(high - low, 1e-12)) for low, high in pairwise(edges)
                ]
        slots, middles, slopes = np.array(ramps, dtype=np.float32).reshape(-1, 3).T
        common = np.count_nonzero(design.shares[:MAX_INDICATORS] * len(inputs) > 2.5)
        return Ramps(design, slots.astype(np.int64), middles.copy(), slopes.copy(), int(common))

    @property
    def width(self) -> int:
        return int(np.count_nonzero(self.design.factors)) + len(self.slots) + self.indicators

    def features(self, inputs: Matrix, rows: np.ndarray) -> np.ndarray:
        encoded = self.design.encode(inputs, rows)
        ramps = (
            np.clip((encoded.numbers.take(self.slots, axis=1) - self.middles) * self.slopes, -1, 1)
            * RAMP_HEIGHT
        )
        numbers = squashed(encoded.numbers.compress(self.design.factors > 0, axis=1))
        return np.hstack([numbers, ramps, np.clip(encoded.leading(self.indicators), -4, 4)])


@record("mlp")
class MLPModel(Model):
    encoder: Ramps
    network: Network

    def predict(self, inputs: Matrix, threads: int = 1) -> np.ndarray:
        def margins(rows: np.ndarray) -> np.ndarray:
            return self.network.margins(self.encoder.features(inputs, rows))

        return self.network.predictions(self.encoder.design.apply(margins, len(inputs), threads))
