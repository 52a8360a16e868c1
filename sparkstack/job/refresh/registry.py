"""Numbered model versions, and the record of which one serves.

versions/N/             a training run's folder, never changed once it has its number
history/N/state.json    the whole state after the Nth change; the highest N is the pointer

Both appear by renaming a finished folder to the next number, which only one of two runs can do.
"""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

from pydantic import BaseModel

from sparkstack.engine.files import Files, is_hidden
from sparkstack.errors import InputError

_FOLDERS = {"versions", "history", "checks", "staging"}


class Version(BaseModel):
    number: int
    day: date  # it knows nothing from this day on
    trial_key: str  # it never trained on rows whose hash of this column
    trial_share: float  # falls below this share
    promoted: bool
    reason: str


class State(BaseModel):
    revision: int = 0
    change: str = ""
    versions: list[Version] = []
    in_service: list[int] = []  # by day; each serves from its day until the next one's, and the last is live

    def status(self, version: Version) -> str:
        if version.number in self.in_service:
            return "live" if version.number == self.in_service[-1] else "earlier"
        return "rolled back" if version.promoted else "rejected"

    def version(self, number: int) -> Version:
        for version in self.versions:
            if version.number == number:
                return version
        raise InputError(f"There is no version {number}. `sparkstack versions` lists them.")

    def serving(self, day: date) -> Version | None:
        """The version that scores `day`, which is never one from its future."""
        return next((found for found in map(self.version, self.in_service[::-1]) if found.day <= day), None)

    def is_due(self, day: date, retrain_days: int) -> bool:
        is_recent = any(0 <= (day - version.day).days < retrain_days for version in self.versions)
        return not is_recent or self.serving(day) is None

    def adding(self, version: Version) -> State:
        state = self._next(f"{'promote' if version.promoted else 'reject'} {version.number}")
        state.versions.append(version)
        if version.promoted:
            state.in_service = sorted([*self.in_service, version.number], key=lambda n: state.version(n).day)
        return state

    def rolled_back(self, number: int | None) -> State:
        """With that version live; by default, the one in service before the live one."""
        if number is None and len(self.in_service) < 2:
            raise InputError("No earlier version has been in service. Name one with --to.")
        target = self.version(self.in_service[-2] if number is None else number)
        if target.number in self.in_service:
            earlier = self.in_service[: self.in_service.index(target.number)]
        else:
            earlier = [other for other in self.in_service if self.version(other).day <= target.day]
        state = self._next(f"roll back to {target.number}")
        state.in_service = [*earlier, target.number]
        return state

    def _next(self, change: str) -> State:
        return self.model_copy(update={"revision": self.revision + 1, "change": change}, deep=True)


class Registry:
    def __init__(self, files: Files, folder: str) -> None:
        self.files, self.folder = files, folder.rstrip("/")
        if strangers := [
            name for name in files.names(folder) if name not in _FOLDERS and not is_hidden(name)
        ]:
            raise InputError(
                f"{folder} holds {strangers[0]!r}, so it is not a folder of model versions. "
                "Give `output` a folder of its own."
            )

    def path(self, number: int) -> str:
        return f"{self.folder}/versions/{number}"

    def state(self) -> State:
        if revision := self._highest("history"):
            return State.model_validate_json(self.files.read(f"{self.folder}/history/{revision}/state.json"))
        return State()

    def commit(self, state: State) -> bool:
        """Make `state` current, unless another run has changed the state that it was made from."""
        with self.staging() as staged:
            self.files.write(f"{staged}/state.json", state.model_dump_json(indent=2).encode())
            return self._claim(staged, f"{self.folder}/history/{state.revision}")

    def publish(self, staged: str) -> int:
        """Give a finished run folder the next number. It counts once a committed state lists it."""
        while not self._claim(staged, self.path(number := self._highest("versions") + 1)):
            pass
        return number

    def roll_back(self, number: int | None) -> State:
        if not self.commit(state := self.state().rolled_back(number)):
            raise InputError("Another run changed the versions just now. List them, and try again.")
        return state

    @contextmanager
    def staging(self) -> Iterator[str]:
        staged = f"{self.folder}/staging/{uuid.uuid4().hex}"
        try:
            yield staged
        finally:
            self.files.delete(staged)

    def _highest(self, folder: str) -> int:
        return max(
            (int(name) for name in self.files.names(f"{self.folder}/{folder}") if name.isdecimal()), default=0
        )

    def _claim(self, staged: str, target: str) -> bool:
        try:
            self.files.move(staged, target)
        except FileExistsError:
            return False
        return True
