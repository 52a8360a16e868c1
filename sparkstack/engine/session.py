"""Starting Spark, and the only module that reaches past the DataFrame API."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakSet

import psutil
from pyspark.sql import SparkSession
from pyspark.sql.utils import is_remote

from sparkstack.errors import InputError

TIME_ZONE = "spark.sql.session.timeZone"
_JVM_SHARE_OF_MEMORY = 0.25  # native fits run in Python workers, which need the rest
_SECONDS_FOR_EXECUTORS = 30
_MANY_EXECUTORS = 64  # assumed of dynamic allocation with no upper bound
_MEMORY_LIMIT_FILES = {
    "": "/sys/fs/cgroup{}/memory.max",
    "memory": "/sys/fs/cgroup/memory{}/memory.limit_in_bytes",
}
_settled: WeakSet[SparkSession] = WeakSet()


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
    heap_mb = max(1024, int(machine_memory() * _JVM_SHARE_OF_MEMORY) >> 20)
    return {
        "spark.master": "local[*]",
        "spark.app.name": "sparkstack",
        "spark.driver.memory": f"{heap_mb}m",
        "spark.driver.maxResultSize": "0",
        "spark.driver.defaultJavaOptions": "-XX:+UseParallelGC" + " -XX:TieredStopAtLevel=1" * brief,
        "spark.python.daemon.module": "sparkstack.engine.daemon",
        "spark.python.sql.dataFrameDebugging.enabled": "false",  # walks the Python stack for every column
        "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }


@contextmanager
def time_zone(spark: SparkSession, zone: str) -> Iterator[None]:
    """Times that name no zone are read in this one."""
    before = spark.conf.get(TIME_ZONE)
    spark.conf.set(TIME_ZONE, zone)
    try:
        yield
    finally:
        spark.conf.set(TIME_ZONE, str(before))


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
    """What the session can count on, including executors that are yet to start."""
    threads = _number(spark, "spark.task.cpus", 1)
    if is_local(spark):
        return Resources(max(1, _live_slots(spark)), threads)
    promised = _promised_slots(spark, threads)
    return Resources(max(1, promised, _live_slots(spark) if promised else running_slots(spark)), threads)


def running_slots(spark: SparkSession, wanted: int | None = None) -> int:
    """The slots that exist, after a wait for `wanted` of them, or else for executors to stop arriving."""
    deadline, slots = time.monotonic() + _SECONDS_FOR_EXECUTORS, _live_slots(spark)
    while time.monotonic() < deadline and (slots < wanted if wanted else spark not in _settled):
        time.sleep(1)
        slots, before = _live_slots(spark), slots
        if slots == before > 0:
            _settled.add(spark)
    return slots


def _live_slots(spark: SparkSession) -> int:
    if is_remote():  # an unsized range gets one partition per core
        cores = spark.range(1 << 16).selectExpr("spark_partition_id()").distinct().count()
        return cores // _number(spark, "spark.task.cpus", 1)
    context = spark._jsparkSession.sparkContext()
    return context.maxNumConcurrentTasks(context.resourceProfileManager().defaultResourceProfile())


def _promised_slots(spark: SparkSession, threads: int) -> int:
    each = max(1, _number(spark, "spark.executor.cores", 1) // threads)
    if allocates_dynamically(spark):
        return each * min(_number(spark, "spark.dynamicAllocation.maxExecutors", _MANY_EXECUTORS), 1000)
    if (spark.conf.get("spark.master", None) or "").startswith("spark:"):
        return _number(spark, "spark.cores.max", 0) // threads
    return each * _number(spark, "spark.executor.instances", 0)


def _number(spark: SparkSession, name: str, default: int) -> int:
    return int(spark.conf.get(name, None) or default)


def is_local(spark: SparkSession) -> bool:
    """Whether tasks run beside this very process."""
    return not is_remote() and str(spark.sparkContext.master).partition("[")[0] == "local"


def allocates_dynamically(spark: SparkSession) -> bool:
    enabled = spark.conf.get("spark.dynamicAllocation.enabled", None) or ""
    return enabled.lower() == "true" and not is_local(spark)


def spare_address_space(spark: SparkSession) -> None:
    """spark.executor.pyspark.memory caps addresses. Arrow's allocator would reserve 1 GB, and glibc 64 MB a thread."""
    if not is_remote() and spark.conf.get("spark.executor.pyspark.memory", None):
        spark.sparkContext.environment.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        spark.sparkContext.environment.setdefault("MALLOC_ARENA_MAX", "1")


def executor_hosts(spark: SparkSession) -> list[str]:
    """The host of each executor, where that is known."""
    if is_remote() or is_local(spark):
        return []
    context = spark._jsparkSession.sparkContext()
    driver = context.env().blockManager().blockManagerId()
    places = [(executor.host(), executor.port()) for executor in context.statusTracker().getExecutorInfos()]
    return [host for host, port in places if (host, port) != (driver.host(), driver.port())]


def machine_memory() -> int:
    """Bytes, or the limit of a control group around this process if that is lower."""
    limits, groups = [psutil.virtual_memory().total], Path("/proc/self/cgroup")
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers in _MEMORY_LIMIT_FILES:
            for level in (Path(group), *Path(group).parents):
                limit = Path(_MEMORY_LIMIT_FILES[controllers].format(level))
                limits += map(int, filter(str.isdigit, limit.read_text().split() if limit.exists() else []))
    return min(limits)


def jvm_and_hadoop_configuration(spark: SparkSession) -> tuple[Any, Any]:
    if is_remote():
        raise InputError(
            "Spark Connect gives no access to files. Leave out checkpointDir, or use spark-submit."
        )
    return spark._jvm, spark._jsparkSession.sessionState().newHadoopConf()
