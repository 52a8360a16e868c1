"""What each released format version stored must open, and score as it did then."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sparkstack import serving
from sparkstack.engine.files import Files
from sparkstack.job.refresh.registry import Registry
from sparkstack.job.score import score_job
from sparkstack.job.tables.spec import as_table
from sparkstack.serving.saved import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_registry_opens_and_its_model_scores_as_before(spark, tmp_path, version):
    folder = Path(__file__).parent / f"fixtures/format-{version}"
    registry = Registry(Files(spark), str(folder / "models"))
    model = registry.path(registry.state().in_service[-1])
    score_job(spark, model, as_table(str(folder / "rows.csv")), as_table(str(tmp_path / "scores.csv")))
    expected = pd.read_csv(folder / "scores.csv").sort_values("id")
    for found in (
        pd.read_csv(tmp_path / "scores.csv"),
        serving.load(model).predict(pd.read_csv(folder / "rows.csv")),
    ):
        np.testing.assert_allclose(found.sort_values("id"), expected, atol=1e-6)
