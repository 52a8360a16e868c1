"""The first stage of a job's model."""

from __future__ import annotations

from pyspark.sql import DataFrame

from sparkstack.engine.stage import StageModel
from sparkstack.serving.job_model import JobInputs


class JobInputsModel(StageModel):
    """Remembers the training table's id and types, and derives number and date inputs from its columns."""

    @classmethod
    def of(cls, scorer: JobInputs) -> JobInputsModel:
        model = cls()
        model._scorer = scorer
        return model

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return super()._transform(dataset) if self.scorer.outputs else dataset
