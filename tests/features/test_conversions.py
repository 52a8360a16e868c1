from datetime import date

import pytest

from sparkstack import ConversionLabels, InputError

NAMES = ["converted", "converted_7d", "converted_days"]


def stage(**params):
    return ConversionLabels(
        **{"startCol": "a.b", "convertedCol": "c.d", "horizons": [7], "asOf": "2026-01-20"} | params
    )


def labels(spark, stage, rows, kind="timestamp"):
    texts = spark.createDataFrame(rows, "a string, c string").coalesce(1)
    labelled = stage.transform(texts.selectExpr("timestamp(a) as `a.b`", f"cast(c as {kind}) as `c.d`"))
    assert labelled.columns == ["a.b", *stage.label_names()]
    return [tuple(row)[1:] for row in labelled.collect()]


def test_labels_are_as_known_at_the_as_of_time(spark):
    cases = {
        ("2026-01-01", None): (0, 0, None),
        ("2026-01-01", "2026-01-01"): (1, 1, 0),
        ("2026-01-01", "2026-01-08"): (1, 1, 7),
        ("2026-01-01", "2026-01-08 12:00"): (1, 0, 7.5),
        ("2026-01-01", "2026-01-20 00:01"): (0, 0, None),  # not known yet
        ("2026-01-13", "2026-01-20"): (1, 1, 7),  # the horizon has just ended
        ("2026-01-14", "2026-01-15"): (1, None, 1),  # an early converter of an open horizon
        ("2026-01-14", None): (0, None, None),
        ("2026-01-21", "2026-01-22"): (None, None, None),
        ("2026-01-05", "2026-01-04"): (None, None, None),
        (None, "2026-01-04"): (None, None, None),
    }
    assert stage().label_names() == NAMES
    assert labels(spark, stage(), list(cases)) == list(cases.values())


def test_a_conversion_date_on_the_day_of_the_start_counts(spark):
    rows = [("2026-01-05 15:00", "2026-01-05"), ("2026-01-05 15:00", "2026-01-04")]
    assert labels(spark, stage(), rows, "date") == [(1, 1, 0), (None, None, None)]


def test_the_as_of_time_is_utc_unless_it_has_an_offset():
    assert stage(asOf=date(1970, 1, 2)).scorer.as_of == 86_400
    assert stage(asOf="1970-01-02T08:00+08:00").scorer.as_of == 86_400
    with pytest.raises(InputError, match="not an ISO date"):
        stage(asOf="20 January")
    with pytest.raises(InputError, match="needs asOf"):
        ConversionLabels(startCol="a", convertedCol="b").label_names()
