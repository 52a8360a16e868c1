"""Small files and folders on any file system that Spark can reach."""

from __future__ import annotations

from typing import Any

from pyspark.sql import SparkSession

from sparkstack.engine.session import jvm_and_hadoop_configuration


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

    def read(self, path: str, limit: int = 2**31 - 9) -> bytes:
        """The file's bytes, or its first `limit`."""
        system, where = self._resolve(path)
        stream = system.open(where)
        try:
            return bytes(self._jvm.org.apache.commons.io.IOUtils.toByteArray(stream, _size(system, where, limit)))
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

    def move(self, source: str, target: str) -> None:
        """Rename a file or folder to a path that does not exist yet."""
        system, origin = self._resolve(source)
        destination = self._resolve(target)[1]
        system.mkdirs(destination.getParent())
        # Hadoop would move into an existing folder, and reports failure by its return value.
        if system.exists(destination) or not system.rename(origin, destination):
            raise OSError(f"Could not move {source} to {target}.")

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


def _size(system: Any, where: Any, limit: int) -> int:
    return min(limit, system.getFileStatus(where).getLen())
