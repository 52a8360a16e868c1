import numpy as np
import pyarrow as pa
import pytest

from sparkstack import InputError
from sparkstack.job.config import Roles
from sparkstack.job.roles import treat
from sparkstack.job.survey import survey
from sparkstack.serving.labels import infer_labels

ROWS = 6000
rng = np.random.default_rng(0)
shop, age = rng.integers(0, 60, ROWS), rng.normal(40, 10, ROWS).round().astype(int)
y = (rng.random(ROWS) < 1 / (1 + np.exp(-rng.normal(size=60)[shop] - (age - 40) / 10))).astype(int)
words = np.array([f"word{n}" for n in range(50)])
COLUMNS = {
    "age": (age, "number"),
    "visits": (rng.poisson(rng.lognormal(1, 1, ROWS)), "number"),
    "price": (rng.normal(size=ROWS), "number"),
    "flag": (rng.random(ROWS) < 0.5, "number"),
    "shop": (shop, "integer id"),
    "skewed": (rng.permutation(500)[np.minimum(rng.zipf(1.3, ROWS), 499)].astype(float), "integer id"),
    "user_id": (rng.integers(0, 3000, ROWS), "integer id"),
    "ageCode": (age, "ordered id"),
    "row": (np.arange(ROWS), "row identifier"),
    "token": ([f"t{n}" for n in range(ROWS)], "row identifier"),
    "colour": (rng.choice(["red", "dark sea green"], ROWS), "category"),
    "day": (np.datetime64("2026-01-01") + rng.integers(0, 99, ROWS), "date"),
    "day_text": ((np.datetime64("2026-01-01") + rng.integers(0, 99, ROWS)).astype(str), "date"),
    "review": ([" ".join(rng.choice(words, 8)) for _ in range(ROWS)], "text"),
    "感想": (["".join(rng.choice(list("あいうえお漢字"), 15)) for _ in range(ROWS)], "text"),
    "same": (np.ones(ROWS), "constant"),
    "empty": (pa.nulls(ROWS, pa.string()), "constant"),
    "sometimes": (np.where(rng.random(ROWS) < 0.5, 1.0, np.nan), "number"),
    "paid": (np.where(y == 1, rng.random(ROWS), np.nan), "leak"),
    "echo": (y + rng.random(ROWS) / 2, "number"),
    "pairs": ([{"a": 1}] * ROWS, "unsupported"),
}
ARRAYS = {name: pa.array(column) for name, (column, _) in COLUMNS.items()}
FACTS = survey(ARRAYS | {"y": pa.array(y)}, list(ARRAYS), infer_labels("y", pa.array([0, 1])))


def treated(name, **given):
    return treat(name, ARRAYS[name].type, FACTS[name], Roles(**given), ROWS)


def test_each_column_gets_its_role():
    assert {name: treated(name).role for name in COLUMNS} == {
        name: role for name, (_, role) in COLUMNS.items()
    }
    assert [name for name in COLUMNS if treated(name).gives_label_away] == ["paid", "echo"]
    assert [name for name in COLUMNS if treated(name).unspaced] == ["感想"]


def test_a_named_role_wins_even_over_a_leak():
    assert treated("paid", numbers=["paid"]).role == "number"
    assert treated("age", categories=["age"]).role == "category"
    with pytest.raises(InputError, match="both dates and ignore"):
        treated("day", dates=["day"], ignore=["day"])


def test_a_column_that_is_constant_only_in_a_sample_is_kept():
    assert treat("same", pa.float64(), FACTS["same"], Roles(), 100 * ROWS).role == "number"
