import re
from pathlib import Path

import pytest

from docs.config_reference import page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(path):
    return re.findall(r"^```python\n(.*?)^```", path.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, marks=[pytest.mark.neural] * (path.stem == "embeddings"), id=path.name)
        for path in PAGES[1:]
        if examples(path)
    ],
)
def test_examples_run(path, spark, clicks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"spark": spark, "clicks": clicks, "__name__": "__main__"}
    for example in examples(path):
        exec(compile(example, str(path), "exec"), names)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_config_reference_is_current():
    assert (ROOT / "docs/config.md").read_text() == page()


def test_the_readme_shows_what_its_example_prints(clicks, capsys):
    (example,) = examples(ROOT / "README.md")
    exec(example, {"clicks": clicks})
    assert f"```text\n{capsys.readouterr().out.strip()}\n```" in (ROOT / "README.md").read_text()
