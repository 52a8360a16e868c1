"""The commands, on conf/refresh.yaml and 30 days of clicks. Models are trained once, and copied to each test."""

import json
import shutil
import subprocess
import sys
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sparkstack import cli
from sparkstack.job.config_file import load_config
from sparkstack.job.refresh.days import between
from sparkstack.job.refresh.retrain import Window
from sparkstack.job.refresh.settings import RefreshSettings
from sparkstack.job.score import load_model, score_frame

ROOT = Path(__file__).parents[3]
CONF = str(ROOT / "conf/refresh.yaml")
QUICK = [
    "levels=[{learners: {linear: {type: ElasticNet, l1_ratio: 0}}}]",
    "final_fit=false",
    "folds.k=2",
    "refresh.trial_share=0.4",
    "refresh.retrain_days=2",
    "score.features=[gaps]",
]


class Site:
    """A folder with the clicks, the versions and the scores."""

    def __init__(self, folder):
        self.folder = folder

    def load(self, frame):
        frame.drop(columns="y").to_parquet(self.folder / "clicks.parquet", coerce_timestamps="us")

    def arguments(self, command, *flags, settings=()):
        places = {"input": "clicks.parquet", "output": "models", "refresh.predictions": "scores"}
        assignments = [*QUICK, *(f"{key}={self.folder / name}" for key, name in places.items()), *settings]
        return [command, CONF, *flags, *(f"--set={assignment}" for assignment in assignments)]

    def refresh(self, day, *flags, settings=()):
        return cli.run(self.arguments("refresh", f"--date=2026-01-{day}", *flags, settings=settings))

    def scores(self):
        rows = pd.read_parquet(self.folder / "scores").sort_values("id", ignore_index=True)
        return rows.assign(day=rows.pop("score_date").astype(str).str[-2:].astype(int))

    def files(self):
        return {path: path.read_bytes() for path in self.folder.glob("[ms]*/**/*") if path.is_file()}


@pytest.fixture(scope="module")
def backfilled(spark, click_frame, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("refresh"))
    site.load(click_frame)
    assert site.refresh(24, "--until=2026-01-26") == 0
    return site


@pytest.fixture
def site(backfilled, tmp_path):
    return Site(shutil.copytree(backfilled.folder, tmp_path / "site"))


def test_a_backfill_scores_each_day_with_its_past_in_view(spark, backfilled, click_frame):
    scores = backfilled.scores()
    expected = click_frame[click_frame.clicked_at.dt.day.between(24, 26)]
    assert list(zip(scores.id, scores.day, strict=True)) == list(
        zip(expected.id, expected.clicked_at.dt.day, strict=True)
    )
    assert dict(zip(scores.day, scores.model_version, strict=True)) == {24: 1, 25: 1, 26: 2}

    since = click_frame.sort_values("clicked_at").groupby("ip").clicked_at.diff().dt.total_seconds()
    np.testing.assert_allclose(np.concatenate(scores.gaps), since.where(since <= 2 * 86400)[scores.id])
    model = load_model(spark, str(backfilled.folder / "models/versions/2"))
    whole = score_frame(model, spark.read.parquet(str(backfilled.folder / "clicks.parquet"))).toPandas()
    last = scores[scores.day == 26]
    np.testing.assert_allclose(last.probability, whole.set_index("id").probability[last.id])


def test_a_rerun_gives_the_same_table_and_uses_no_later_model(site):
    before = site.scores()
    assert site.refresh(25) == 0
    pd.testing.assert_frame_equal(site.scores(), before)
    assert sorted(path.name for path in (site.folder / "models/versions").iterdir()) == ["1", "2"]


def test_an_empty_day_changes_nothing_unless_it_may_clear_its_partition(site, click_frame):
    site.load(click_frame[click_frame.clicked_at.dt.day != 25])
    files, scores = site.files(), site.scores()
    assert site.refresh(25) == 2
    assert site.files() == files
    assert site.refresh(25, settings=["refresh.allow_empty=true"]) == 0
    pd.testing.assert_frame_equal(site.scores(), scores[scores.day != 25].reset_index(drop=True))


@pytest.mark.parametrize(
    ("spoil", "code", "message"),
    [
        (lambda rows: rows.assign(price=np.nan), 3, "nulls in 'price' rose by 1.00"),
        (lambda rows: rows.drop(columns="app"), 2, "needs the column 'app'"),
        (lambda rows: pd.concat([rows, rows]), 2, "loaded twice"),
    ],
    ids=["nulls", "schema", "duplicates"],
)
def test_a_bad_day_leaves_its_old_scores(site, click_frame, capsys, spoil, code, message):
    before = site.scores()
    site.load(spoil(click_frame))
    assert site.refresh(25) == code
    assert message in capsys.readouterr().err
    pd.testing.assert_frame_equal(site.scores(), before)


def test_a_rollback_puts_the_earlier_version_back_in_service(site, capsys):
    assert cli.run(site.arguments("rollback")) == cli.run(site.arguments("versions")) == 0
    listed = capsys.readouterr().out
    assert "1  2026-01-24  live" in listed and "2  2026-01-26  rolled back" in listed
    assert site.refresh(26) == 0
    assert set(site.scores().model_version) == {1}


@pytest.mark.parametrize("target", ["clicks.parquet/", "models/scores", "."])
def test_predictions_may_not_overlap_the_input_or_the_models(site, target):
    files = site.files()
    assert site.refresh(25, settings=[f"refresh.predictions=file:{site.folder}/{target}"]) == 2
    assert site.files() == files


def test_training_sees_only_labels_known_before_the_day_and_none_on_trial(clicks, click_frame):
    from sparkstack import ConversionLabels

    config = load_config(CONF)
    window = Window(clicks, config, config.refresh, date(2026, 1, 25))
    rows, resolved = window.for_training("anywhere")
    seen = ConversionLabels(**resolved.labels).transform(rows).toPandas().set_index("id").sort_index()
    trial = window.truth(window.held).toPandas().set_index("id")

    past = click_frame[click_frame.clicked_at.between("2026-01-02", "2026-01-25")]
    trained = past[(past.clicked_at >= "2026-01-04") & ~past.id.isin(trial.index)]
    assert list(seen.index) == list(past.id) and 100 < len(trial) < 200
    assert seen.converted.dropna().to_dict() == (trained.converted_at < "2026-01-25").astype(int).to_dict()
    assert list(seen.converted_3d.dropna().index) == list(trained.id[trained.clicked_at < "2026-01-22"])


@pytest.mark.parametrize(("zone", "expected"), [("UTC", [3]), ("Asia/Shanghai", [2, 3])])
def test_days_begin_in_the_configured_zone_and_not_in_sparks(spark, zone, expected):
    settings = RefreshSettings(time="at", predictions="any", time_zone=zone)
    spark.conf.set("spark.sql.session.timeZone", "+08:00")
    try:
        local = "concat('2026-01-0', id DIV 2 + 1, IF(id % 2 = 0, ' 04:00', ' 11:00'))"
        rows = spark.range(4).selectExpr("id", f"timestamp({local}) AS at")
        found = rows.where(between(rows, settings, date(2026, 1, 2), date(2026, 1, 3))).collect()
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")
    assert [row.id for row in found] == expected


@pytest.mark.warehouse
def test_two_runs_at_once_leave_one_version_and_a_model_of_noise_is_not_promoted(click_frame, tmp_path):
    def start(day):
        settings = [
            f"refresh.predictions=iceberg:{tmp_path}/scores",
            "spark.master=local[1]",
            "spark.driver.memory=1g",
        ]
        arguments = site.arguments("refresh", f"--date=2026-01-{day}", settings=settings)
        return subprocess.Popen([sys.executable, ROOT / "jobs/refresh.py", *arguments[1:]])

    def versions():
        latest = max((tmp_path / "models/history").iterdir(), key=lambda path: int(path.name))
        return json.loads((latest / "state.json").read_text())

    site = Site(tmp_path)
    assert start(24).wait() == 2  # no rows yet; it fetches the jars, which Ivy cannot do for two at once
    site.load(click_frame)
    assert [run.wait() for run in [start(24), start(24)]] == [0, 0]
    [champion] = versions()["in_service"]

    inputs = ["ip", "app", "os", "price"]
    shuffled = click_frame[inputs].sample(frac=1, random_state=0, ignore_index=True)
    site.load(click_frame.assign(**shuffled))
    assert start(26).wait() == 0
    assert [version["promoted"] for version in versions()["versions"]] == [True, False]
    assert json.loads((tmp_path / "models/checks/2026-01-26.json").read_text())["version"] == champion
