"""How rows were tagged with folds."""

from __future__ import annotations

import json
from dataclasses import asdict, field

from sparkstack.records import record

# Negative tags never train, so every stage scores these rows as new ones.
HOLDOUT = -1
SELECTION = -2


@record("fold_plan")
class FoldPlan:
    column: str
    scheme: str  # key, stratified, group, time or column
    k: int
    seed: int = 0
    keys: list[str] = field(default_factory=list)  # rows that agree on these columns share a fold
    time: str | None = None
    starts: list[float] = field(default_factory=list)  # when each time fold begins, then what follows them
    gap: float = 0.0
    held: list[float] = field(default_factory=list)  # the shares of selection and holdout rows
    source: str | None = None  # the user's own column, if the folds came from one

    def stamp(self) -> str:
        return json.dumps({name: value for name, value in asdict(self).items() if name != "column"})
