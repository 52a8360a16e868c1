import pytest

from sparkstack.job.config import checked_config
from sparkstack.job.submit import Submission

HARMLESS = {"spark.master": "local", "spark.hadoop.fs.s3a.aws.credentials.provider": "a.Class"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("spark.sql.catalog.lake.credential", "client:hush"),
        ("spark.hadoop.fs.s3a.encryption.key", "hush"),
        ("spark.hadoop.fs.azure.sas.box.account.blob.core.windows.net", "sig=hush"),
        ("spark.hadoop.fs.gs.auth.service.account.private.key", "hush"),
        ("spark.executorEnv.API_KEY", "hush"),
        ("spark.sql.catalog.lake.uri", "jdbc:mysql://ann:hush@localhost/lake"),
    ],
)
def test_a_secret_reaches_neither_a_saved_config_nor_a_command_line(name, value):
    properties = HARMLESS | {name: value}
    saved = checked_config({"label": "y", "spark": properties}).to_yaml()
    for text in (saved, Submission(["train"], properties).describe()):
        assert "hush" not in text and "a.Class" in text
