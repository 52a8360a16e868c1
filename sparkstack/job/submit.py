"""Building and running a spark-submit command line."""

from __future__ import annotations

import logging
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import sparkstack
from sparkstack.errors import InputError, suggest
from sparkstack.job import submit_archives as archives
from sparkstack.job.launch import merged_properties
from sparkstack.job.secret_settings import SECRET_NAME, secrets_in

_ENTRY = "from sparkstack.cli import main\n\nmain()\n"
_FLAGS = {
    "spark.master": "--master",
    "spark.submit.deployMode": "--deploy-mode",
    "spark.archives": "--archives",  # YARN reads these two from their flags only
    "spark.files": "--files",
}
log = logging.getLogger("sparkstack")


@dataclass
class Submission:
    arguments: list[str]  # of `sparkstack`, or of `script`
    properties: dict[str, str]
    script: str | None = None
    config: str | None = None  # the argument that names a config file
    python: str = f"python{sys.version_info.major}.{sys.version_info.minor}"  # on the cluster's machines
    pack: bool = True
    include: Sequence[str] = ()

    def __post_init__(self) -> None:
        master = self.properties.get("spark.master")
        if not master:
            raise InputError("No Spark master is set. Give --master, or a --profile that has spark.master.")
        if self.in_cluster and master.startswith(("spark:", "local")):
            raise InputError(
                f"Spark cannot run a Python driver inside {master}. Use --deploy-mode client, YARN or Kubernetes."
            )

    @property
    def in_cluster(self) -> bool:
        return self.properties.get("spark.submit.deployMode") == "cluster"

    def describe(self) -> str:
        """The command, with secrets hidden. Nothing is packed or written."""
        words = self._command(Path(tempfile.gettempdir(), "sparkstack-submit"))
        return shlex.join(
            re.sub(rf"(?is)((?:{SECRET_NAME})\w*['\"]?\s*[=:]).*", r"\1***", word) for word in words
        )

    def run(self) -> int:
        """The exit code of spark-submit."""
        with tempfile.TemporaryDirectory(prefix="sparkstack-submit-") as folder:
            self._stage(Path(folder))
            environment = {**os.environ, "SPARK_HOME": str(_spark_home())}
            with subprocess.Popen(self._command(Path(folder)), env=environment) as process:
                usual = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
                try:
                    code = process.wait()
                finally:
                    signal.signal(signal.SIGTERM, usual)
        return code if code >= 0 else 128 - code

    @property
    def _is_local(self) -> bool:
        return self.properties["spark.master"].partition("[")[0] == "local"

    def _stage(self, folder: Path) -> None:
        (folder / "sparkstack_job.py").write_text(_ENTRY)
        if secrets := secrets_in(self.properties):  # any user of the machine can read a command line
            (folder / "secrets.conf").write_text(_site_defaults() + _as_properties_file(secrets))
        if self._is_local:
            return
        archives.pack_package(folder / "package.tar.gz", self.python)
        libraries = archives.needed_libraries(self.include, self.in_cluster) if self.pack else []
        if libraries and not (path := archives.libraries_path(libraries)).exists():
            log.info("Packing %d libraries into %s, for later jobs too.", len(libraries), path)
            archives.pack_libraries(libraries, path)

    def _command(self, folder: Path) -> list[str]:
        properties = merged_properties(self._shipping(folder), self.properties)
        words = [str(_spark_home() / "bin" / "spark-submit")]
        for name, flag in _FLAGS.items():
            words += [flag, properties.pop(name)] if name in properties else []
        if secrets := secrets_in(self.properties):
            words += ["--properties-file", str(folder / "secrets.conf")]
        for name in sorted(properties.keys() - secrets.keys()):
            words += ["--conf", f"{name}={properties[name]}"]
        arguments = list(self.arguments)
        if self.in_cluster and self.config:
            arguments[arguments.index(self.config)] = Path(self.config).name
        return [*words, self.script or str(folder / "sparkstack_job.py"), *arguments]

    def _shipping(self, folder: Path) -> dict[str, str]:
        name = Path(self.script).stem if self.script else f"sparkstack-{self.arguments[0]}"
        if self._is_local:
            return {"spark.app.name": name, "spark.pyspark.python": sys.executable}
        shipped = [f"{(folder / 'package.tar.gz').as_uri()}#{archives.PACKAGE}"]
        if self.pack:
            path = archives.libraries_path(archives.needed_libraries(self.include, self.in_cluster))
            shipped.append(f"{path.as_uri()}#{archives.LIBRARIES}")
        files = (
            {"spark.files": Path(self.config).resolve().as_uri()} if self.in_cluster and self.config else {}
        )
        return files | {
            "spark.app.name": name,
            "spark.archives": ",".join(shipped),
            "spark.pyspark.python": archives.LAUNCHER,
            "spark.pyspark.driver.python": archives.LAUNCHER if self.in_cluster else sys.executable,
        }


def read_profile(name: str) -> dict[str, str]:
    """A file of `key value` lines, by its path or by its name in conf/spark."""
    package = Path(sparkstack.__file__).parent
    folders = [
        package / "conf/spark",
        package.parent / "conf/spark",
        Path("conf/spark"),
    ]  # wheel, clone, user's
    known = {path.stem: path for folder in folders for path in sorted(folder.glob("*.conf"))}
    path = Path(name) if Path(name).is_file() else known.get(name)
    if path is None:
        raise InputError(f"There is no profile {name!r}, and no file of that name. {suggest(name, known)}")
    lines = re.sub(r"\\\n\s*", "", path.read_text(encoding="utf-8"))
    return dict(re.findall(r"(?m)^[ \t]*([^#!\s=][^\s=]*)[ \t]*=?[ \t]*(.*?)[ \t]*$", lines))


def _spark_home() -> Path:
    spec = find_spec("pyspark")
    return Path(os.environ.get("SPARK_HOME") or Path(str(spec and spec.origin)).parent)


def _site_defaults() -> str:
    """Spark skips its own defaults when it is given a properties file."""
    defaults = Path(os.environ.get("SPARK_CONF_DIR") or _spark_home() / "conf", "spark-defaults.conf")
    return defaults.read_text(encoding="utf-8") + "\n" if defaults.exists() else ""


def _as_properties_file(properties: dict[str, str]) -> str:
    escapes = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r"})
    return "".join(f"{name}={value.translate(escapes)}\n" for name, value in properties.items())
