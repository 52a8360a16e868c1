"""Small files and folders on any file system that Spark can reach."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from sparkstack.engine.session import jvm_and_hadoop_configuration
from sparkstack.errors import InputError


class Files:
    """Paths are strings as Spark takes them: local, `file:`, `hdfs:`, `s3a:` and so on."""

    def __init__(self, spark: SparkSession) -> None:
        self._jvm, self._configuration = jvm_and_hadoop_configuration(spark)

    def qualified(self, path: str) -> str:
        """One spelling per place: absolute, with its scheme and no trailing slash."""
        system, where = self._resolve(path)
        if system.getUri().getScheme() == "file":
            where = self._jvm.org.apache.hadoop.fs.Path(system.pathToFile(where).getCanonicalPath())
        return system.makeQualified(where).toString()

    def exists(self, path: str) -> bool:
        system, where = self._resolve(path)
        return system.exists(where)

    def is_folder(self, path: str) -> bool:
        system, where = self._resolve(path)
        return system.isDirectory(where)

    def names(self, folder: str) -> list[str]:
        """What a folder holds, sorted; nothing if it does not exist."""
        system, where = self._resolve(folder)
        if not system.exists(where):
            return []
        return sorted(status.getPath().getName() for status in system.listStatus(where))

    def matching(self, pattern: str) -> list[str]:
        """The path itself if it exists, or else what it matches as a glob."""
        if self.exists(pattern):
            return [pattern]
        system, where = self._resolve(pattern)
        return sorted(status.getPath().toString() for status in system.globStatus(where) or ())

    def data_files(self, path: str) -> Iterator[str]:
        """The files at or under `path` that Spark would read, found as they are asked for."""
        system, where = self._resolve(path)
        if not system.isDirectory(where):
            if system.getFileStatus(where).getLen():
                yield path
            return
        for name in self.names(path):
            if not is_hidden(name):
                yield from self.data_files(f"{path}/{name}")

    def read(self, path: str, limit: int = 2**31 - 9) -> bytes:
        """The file's bytes, or its first `limit`."""
        system, where = self._resolve(path)
        stream = system.open(where)
        try:
            return bytes(
                self._jvm.org.apache.commons.io.IOUtils.toByteArray(stream, _size(system, where, limit))
            )
        finally:
            stream.close()

    def tail(self, path: str, count: int) -> bytes:
        """The file's last bytes."""
        system, where = self._resolve(path)
        stream = system.open(where)
        try:
            stream.seek(max(0, system.getFileStatus(where).getLen() - count))
            return bytes(self._jvm.org.apache.commons.io.IOUtils.toByteArray(stream))
        finally:
            stream.close()

    def write(self, path: str, content: bytes) -> None:
        """Create or overwrite a file, and the folders above it."""
        system, where = self._resolve(path)
        stream = system.create(where, True)
        try:
            stream.write(bytearray(content))
        finally:
            stream.close()

    def join(self, path: str, head: bytes, parts: Iterable[str]) -> None:
        """Write `head` and then the parts' bytes to one file. The bytes stream through the JVM."""
        system, where = self._resolve(path)
        stream = system.create(where, True)
        try:
            stream.write(bytearray(head))
            for part in parts:
                source = system.open(self._resolve(part)[1])
                try:
                    self._jvm.org.apache.commons.io.IOUtils.copyLarge(source, stream)
                finally:
                    source.close()
        finally:
            stream.close()

    def move(self, source: str, target: str) -> None:
        """Rename a file or folder to a path that does not exist yet.

        Of several folders moved to one path at once, all but one get `FileExistsError` and stay put.
        """
        system, origin = self._resolve(source)
        destination = self._resolve(target)[1]
        system.mkdirs(destination.getParent())
        if system.exists(destination):
            raise FileExistsError(f"Could not move {source} to {target}, which exists.")
        holds_namesake = self.exists(f"{source}/{origin.getName()}")
        if not system.rename(origin, destination):
            raise OSError(f"Could not move {source} to {target}.")
        # If the target appeared meanwhile, Hadoop has moved the source into it and reported success.
        nested = self._resolve(f"{target}/{origin.getName()}")[1]
        if not holds_namesake and system.exists(nested):
            system.rename(nested, origin)
            raise FileExistsError(f"Could not move {source} to {target}, which exists.")

    def delete(self, path: str) -> None:
        """Remove a file or a folder with all that it holds, if it exists."""
        system, where = self._resolve(path)
        system.delete(where, True)

    def _resolve(self, path: str) -> tuple[Any, Any]:
        where = self._jvm.org.apache.hadoop.fs.Path(path)
        system = where.getFileSystem(self._configuration)
        if system.getUri().getScheme() == "file":
            system = system.getRawFileSystem()  # no checksum files, which break when a user edits a file
        return system, system.makeQualified(where)


def is_hidden(name: str) -> bool:
    """Whether Spark passes over a file or folder of this name."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def literal_glob(path: str) -> str:
    """The glob that matches this path alone, since Spark's readers take every path for a glob."""
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", path)


def refuse_glob(path: str) -> None:
    """Spark reads a pipeline's stages by glob, so a model in such a folder could be saved but never loaded."""
    if literal_glob(path) != path:
        raise InputError(
            f"Spark cannot load models from {path}, as it takes * ? [ ] {{ }} and \\ for a pattern. "
            "Use a path without them."
        )


def has_class(spark: SparkSession, name: str) -> bool:
    """Whether the session was started with the jar that holds a class."""
    jvm, _ = jvm_and_hadoop_configuration(spark)
    try:
        jvm.java.lang.Thread.currentThread().getContextClassLoader().loadClass(name)
    except Py4JJavaError:
        return False
    return True


def _size(system: Any, where: Any, limit: int) -> int:
    return min(limit, system.getFileStatus(where).getLen())
