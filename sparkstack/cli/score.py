"""`sparkstack score`."""

from __future__ import annotations

import click

from sparkstack.cli.options import allow_pickle_option, names_option, table


@click.command()
@click.option("--model", required=True, metavar="DIR", help="A run folder, or its model/.")
@click.option("--input", "source", required=True, metavar="TABLE", help="The rows to score.")
@click.option("--output", required=True, metavar="TABLE", help="Parquet, or one CSV file if it ends in .csv.")
@names_option("--features", "Feature columns to write too, as arrays.")
@click.option("--master", metavar="URL", help="Spark's master; by default all of this machine's cores.")
@allow_pickle_option
def score(
    model: str, source: str, output: str, features: list[str] | None, master: str | None, allow_pickle: bool
) -> None:
    """Write a model's predictions for a table."""
    tables = table(source, "--input"), table(output, "--output")

    from sparkstack import learners
    from sparkstack.job.launch import spark_for
    from sparkstack.job.score import score_job

    with learners.allow_pickle(allow_pickle):
        score_job(
            spark_for(tables, {"spark.master": master} if master else {}), model, *tables, features or []
        )
