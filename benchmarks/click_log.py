"""A generated click log: skewed ids whose hidden interests make them co-occur, numbers with gaps, two labels."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CATEGORIES = {"ip": 50_000, "app": 300, "device": 200, "os": 100, "channel": 180}
SMALL_CATEGORIES = ["app", "device", "os", "channel"]
_INTERESTS = 5
_ROWS_PER_FILE = 250_000


def number_names(numbers: int = 24) -> list[str]:
    return [f"x{position}" for position in range(numbers)]


def click_log(folder: Path, rows: int, numbers: int = 24, gaps: float = 0.0, seed: int = 0) -> str:
    """The path of a Parquet folder, written once: `id`, `CATEGORIES`, `number_names`, `y` and the rarer `y_7d`.

    Every third number is missing in a share `gaps` of the rows. Logs with other seeds follow the same law.
    """
    path = folder / f"clicks-{rows}x{numbers}-{gaps}-{seed}"
    if not (path / "_SUCCESS").exists():
        path.mkdir(parents=True, exist_ok=True)
        files = max(2, -(-rows // _ROWS_PER_FILE))
        for part, ids in enumerate(np.array_split(np.arange(rows), files)):
            table = generate(ids, numbers, gaps, np.random.default_rng([seed, part]))
            pq.write_table(table, path / f"part-{part}.parquet", use_dictionary=list(CATEGORIES))
        (path / "_SUCCESS").touch()
    return str(path)


def generate(ids: np.ndarray, numbers: int, gaps: float, rng: np.random.Generator) -> pa.Table:
    law, rows = np.random.default_rng(2024), len(ids)
    interest = rng.integers(0, _INTERESTS, rows)
    columns, odds = {"id": pa.array(ids)}, np.full(rows, -1.8)
    for name, size in CATEGORIES.items():
        popularity = law.dirichlet(np.full(_INTERESTS, 0.3), size).T / np.arange(1, size + 1) ** 0.8
        cumulative = np.cumsum(popularity / popularity.sum(axis=1, keepdims=True))  # one unit per interest
        drawn = (
            np.minimum(np.searchsorted(cumulative, interest + rng.random(rows)), cumulative.size - 1) % size
        )
        odds += law.normal(0, 0.35, size)[drawn]
        columns[name] = pa.array(law.permutation(size).astype(np.int32)[drawn])
    values = rng.standard_normal((numbers, rows), dtype=np.float32)
    odds += law.normal(0, 1, numbers) / np.arange(1, numbers + 1) @ values * 0.6
    odds += 0.5 * values[0] * values[1] + 0.5 * np.sin(2 * values[2]) + 0.3 * (interest == 0)
    for position, name in enumerate(number_names(numbers)):
        missing = rng.random(rows) < gaps if gaps and position % 3 == 2 else None
        columns[name] = pa.array(values[position].astype(np.float64), mask=missing)
    converted = rng.random(rows) < 1 / (1 + np.exp(-odds))
    soon = converted & (rng.random(rows) < 1 / (1 + np.exp(0.5 - values[3])))
    return pa.table(columns | {"y": converted.astype(np.int32), "y_7d": soon.astype(np.int32)})
