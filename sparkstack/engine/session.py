"""Starting Spark, and the only module that reaches past the DataFrame API."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import psutil
from pyspark.sql import SparkSession
from pyspark.sql.utils import is_remote

_JVM_SHARE_OF_MEMORY = 0.25  # native fits run in Python workers, which need the rest


def start_spark(properties: Mapping[str, str] | None = None) -> SparkSession:
    """The active session, the one that spark-submit prepared, or else an embedded one on all cores."""
    if active := SparkSession.getActiveSession():
        return active
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    settings = {**({} if submitted else _embedded_properties()), **(properties or {})}
    if not submitted:
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    builder = SparkSession.builder
    for name, value in settings.items():
        builder = builder.config(name, value)
    return builder.getOrCreate()


def _embedded_properties() -> dict[str, str]:
    heap_mb = max(1024, int(psutil.virtual_memory().total * _JVM_SHARE_OF_MEMORY) >> 20)
    return {
        "spark.master": "local[*]",
        "spark.app.name": "sparkstack",
        "spark.driver.memory": f"{heap_mb}m",
        "spark.driver.maxResultSize": "0",
        "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }


class Resources(NamedTuple):
    slots: int  # tasks that can run at once
    threads: int  # cores of each


def resources(spark: SparkSession) -> Resources:
    threads = int(spark.conf.get("spark.task.cpus", None) or 1)
    if is_remote():  # an unsized range gets one partition per core
        cores = spark.range(1 << 16).selectExpr("max(spark_partition_id()) + 1").collect()[0][0]
    else:
        cores = spark.sparkContext.defaultParallelism
    return Resources(max(1, cores // threads), threads)


def jvm_and_hadoop_configuration(spark: SparkSession) -> tuple[Any, Any]:
    return spark._jvm, spark._jsparkSession.sessionState().newHadoopConf()
