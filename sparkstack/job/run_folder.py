"""A run's folder: claiming it, filling it so that a failure loses nothing, and knowing when it is up to date."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack

from pyspark.sql import SparkSession

from sparkstack.engine.files import Files, is_hidden, refuse_glob
from sparkstack.errors import InputError
from sparkstack.job.rerun import MARKER, is_complete
from sparkstack.job.tables.staging import replacing

CHECKPOINTS = "checkpoints"
CONTENTS = ("model", "oof", "metrics.json", "report.html", "config.yaml")
_CHECKPOINT = re.compile(r"(fits|columns)-[0-9a-f]{32}")


class RunFolder:
    def __init__(self, spark: SparkSession, path: str) -> None:
        self.files = Files(spark)
        self.path = self.files.qualified(path)
        refuse_glob(self.path)
        self.checkpoints = f"{self.path}/{CHECKPOINTS}"
        self._marker = f"{self.path}/{MARKER}"
        if self.files.exists(self.path) and not self.files.is_folder(self.path):
            raise InputError(
                f"The output {path} is a file. Choose a new or empty folder, or an earlier run's."
            )
        if not self.files.exists(self._marker) and (others := self._others()):
            raise InputError(
                f"The output {path} holds something else ({others[0]}). "
                "Choose a new or empty folder, or an earlier run's."
            )

    def _others(self) -> list[str]:
        """All that an unmarked folder holds, except what a run that never finished left."""
        names = [name for name in self.files.names(self.path) if not is_hidden(name)]
        ours = all(_CHECKPOINT.fullmatch(name) for name in self.files.names(self.checkpoints))
        return [name for name in names if name != CHECKPOINTS or not ours]

    def holds_run(self, fingerprint: str) -> bool:
        marker = self.files.read(self._marker).decode() if self.files.exists(self._marker) else ""
        return is_complete(marker, fingerprint, lambda name: self.files.exists(f"{self.path}/{name}"))

    def publish(self, contents: Mapping[str, str | Callable[[str], object]], fingerprint: str) -> None:
        """Each item is a file's text, or writes to the path it is given. All are staged before any is replaced."""
        with ExitStack() as staged:
            for name in CONTENTS:
                path = staged.enter_context(replacing(self.files, f"{self.path}/{name}"))
                if isinstance(content := contents.get(name), str):
                    self.files.write(path, content.encode())
                elif content is not None:
                    content(path)
            self.files.write(self._marker, b"")
        self.files.write(self._marker, "\n".join([fingerprint, *contents]).encode())

    def drop_checkpoints_but(self, names: Iterable[str]) -> None:
        for stale in set(self.files.names(self.checkpoints)) - set(names):
            self.files.delete(f"{self.checkpoints}/{stale}")
