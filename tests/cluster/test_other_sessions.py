"""The reference fit, saved, loaded and scored, on Spark 3.5 and over Spark Connect."""

import os
import subprocess
import sys

import pandas as pd
import pytest

from benchmarks.cluster_tools import QUICK_JVM, SPARK_BIN, daemon, free_port
from tests.cluster.reference import assert_same

pytestmark = pytest.mark.cluster


def reference_from(python, output, *arguments):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYSPARK", "SPARK_HOME"))
    }
    subprocess.run([python, "-m", "tests.cluster.reference", output, *arguments], env=environment, check=True)
    return pd.read_parquet(output)


def test_spark_35_gives_the_same_predictions(expected, tmp_path, pytestconfig):
    python = pytestconfig.rootpath / ".venv-spark35/bin/python"
    assert_same(reference_from(python, tmp_path / "found.parquet"), expected)


def test_spark_connect_gives_the_same_predictions(expected, tmp_path, pytestconfig):
    port = free_port()
    properties = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.sql.shuffle.partitions": 2,
        "spark.ui.enabled": "false",
    }
    server = [SPARK_BIN / "spark-submit", "--master", "local[2]", "--driver-java-options", QUICK_JVM]
    server += [f"--conf={name}={value}" for name, value in properties.items()]
    server += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    with daemon(
        server, tmp_path / "server.log", "Spark Connect server started", PYTHONPATH=str(pytestconfig.rootpath)
    ):
        found = reference_from(sys.executable, tmp_path / "found.parquet", f"sc://127.0.0.1:{port}")
    assert_same(found, expected)
