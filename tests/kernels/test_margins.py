from functools import partial

import numpy as np
import pytest

from sparkstack.kernels.adam import adam_step
from sparkstack.kernels.margins import logistic, multinomial, squared, squared_hinge


@pytest.mark.parametrize(
    ("loss", "outputs"),
    [
        (squared, 1),
        (logistic, 1),
        (multinomial, 3),
        (squared_hinge, 1),
        (squared_hinge, 3),
        (partial(squared, epsilon=0.01), 1),
    ],
)
def test_derivatives_match_finite_differences(loss, outputs):
    rng = np.random.default_rng(0)
    margins, labels = 3 * rng.normal(size=(20, outputs)), rng.integers(0, max(outputs, 2), 20).astype(float)
    here, slopes, curvatures = loss(margins, labels)
    for output, nudge in enumerate(1e-4 * np.eye(outputs)):
        above, below = loss(margins + nudge, labels)[0], loss(margins - nudge, labels)[0]
        np.testing.assert_allclose(slopes[:, output], (above - below) / 2e-4, atol=1e-6)
        np.testing.assert_allclose(curvatures[:, output], (above - 2 * here + below) / 1e-8, atol=1e-4)


def test_adam_follows_the_published_update():
    rng = np.random.default_rng(0)
    state = np.zeros((5, 7), dtype=np.float32)
    state[0] = weights = rng.normal(size=7)
    first = second = 0
    for step, gradient in enumerate(rng.normal(size=(5, 7)), 1):
        state[1] = gradient
        adam_step(state, step, 0.1, 0.5, 1.0)
        first, second = 0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient**2
        weights = 0.95 * weights - 0.1 * first / (1 - 0.9**step) / np.sqrt(second / (1 - 0.99**step))
    np.testing.assert_allclose(state[[0, 4]], [weights, weights], atol=1e-5)
