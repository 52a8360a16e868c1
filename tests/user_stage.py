from pyspark.ml import Transformer
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable


class Doubler(Transformer, DefaultParamsReadable, DefaultParamsWritable):
    """A stage of a user's own, importable from a fresh process."""

    def _transform(self, dataset):
        return dataset.withColumn("doubled", dataset["price"] * 2)
