"""Starting Spark, and the only module that reaches past the DataFrame API."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from pyspark.sql import SparkSession
from pyspark.sql.utils import is_remote

_JVM_SHARE_OF_MEMORY = 0.25  # native fits run in Python workers, which need the rest


def start_spark(properties: Mapping[str, str] | None = None, brief: bool = False) -> SparkSession:
    """The active session, the one that spark-submit prepared, or else an embedded one on all cores.

    An embedded JVM logs to a file in the temporary folder. `brief` says that it will see few rows, so that
    its optimising compiler would cost more than it saves.
    """
    if active := SparkSession.getActiveSession():
        return active
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    builder = SparkSession.builder
    for name, value in {**({} if submitted else _embedded_properties(brief)), **(properties or {})}.items():
        builder = builder.config(name, value)
    if submitted:
        return builder.getOrCreate()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    with _children_logging_to(jvm_log()):
        return builder.getOrCreate()


def jvm_log() -> Path:
    return Path(tempfile.gettempdir()) / f"sparkstack-{os.getpid()}.log"


@contextmanager
def _children_logging_to(path: Path) -> Iterator[None]:
    """pyspark gives the JVM our own output streams, so they are swapped while it starts."""
    originals = {stream: os.dup(stream) for stream in (1, 2)}
    log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_NOFOLLOW", 0), 0o600)
    try:
        for stream in originals:
            os.dup2(log, stream)
        yield
    finally:
        os.close(log)
        for stream, original in originals.items():
            os.dup2(original, stream)
            os.close(original)


def _embedded_properties(brief: bool) -> dict[str, str]:
    heap_mb = max(1024, int(psutil.virtual_memory().total * _JVM_SHARE_OF_MEMORY) >> 20)
    return {
        "spark.master": "local[*]",
        "spark.app.name": "sparkstack",
        "spark.driver.memory": f"{heap_mb}m",
        "spark.driver.maxResultSize": "0",
        "spark.driver.defaultJavaOptions": "-XX:+UseParallelGC" + " -XX:TieredStopAtLevel=1" * brief,
        "spark.python.sql.dataFrameDebugging.enabled": "false",  # walks the Python stack for every column
        "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }


def task_counts(spark: SparkSession) -> tuple[int, int]:
    """The finished and the planned tasks of the running stages; Spark Connect does not tell."""
    if is_remote():
        return 0, 0
    tracker = spark.sparkContext.statusTracker()
    stages = list(filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())))
    return sum(stage.numCompletedTasks for stage in stages), sum(stage.numTasks for stage in stages)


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
