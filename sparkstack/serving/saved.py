"""What a saved stage's folder holds, for Spark's reader and for serving alike.

metadata/     one line of JSON: Spark's usual fields, the params and the format version
state/        Parquet rows (part, content): the scorer's record, in pieces
tables/N/     Parquet: look-ups that are too large to ship to tasks
"""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from sparkstack import records
from sparkstack.errors import InputError
from sparkstack.serving.scorer import Scorer

FORMAT_VERSION = 1
_PIECE_BYTES = 1 << 22


def check_format(metadata: dict[str, Any], path: str) -> None:
    if "formatVersion" not in metadata:
        raise InputError(
            f"{path} holds a {metadata.get('class')}, not a sparkstack stage. Load it with Spark."
        )
    if metadata["formatVersion"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {metadata['formatVersion']}, and this sparkstack reads up to "
            f"{FORMAT_VERSION}. Upgrade sparkstack."
        )


def state_table(scorer: Scorer) -> pa.Table:
    pieces = records.in_pieces(records.dumps(scorer), _PIECE_BYTES)
    return pa.table({"part": range(len(pieces)), "content": pieces})


def scorer_from(state: pa.Table) -> Scorer:
    return records.loads(b"".join(state.sort_by("part")["content"].to_pylist()))
