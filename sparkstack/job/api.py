"""The train job from Python."""

from __future__ import annotations

from typing import Any

from pyspark.sql import DataFrame

from sparkstack.job.config import checked_config
from sparkstack.job.train import Run, train_frame


def train(df: DataFrame, label: str | None = None, **config: Any) -> Run:
    """What `sparkstack train` does, on a DataFrame. Keywords are the config's keys; `output` is optional.

    >>> run = sparkstack.train(clicks, label="y", id="id", preset="fast")
    >>> run.leaderboard, run.model.transform(new_clicks)
    """
    output = {"output": str(config["output"])} if config.get("output") else {}
    return train_frame(df, checked_config({"label": label, **config, **output}))
