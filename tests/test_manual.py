"""The manual's opening examples run, and the files and sections that it names exist."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from systems import needs_onnxruntime

from jitort.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def first_example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)[1]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


@pytest.fixture
def beside_the_model(tmp_path, monkeypatch):
    """The examples' paths hold, and what they write stays out of the repository."""
    (tmp_path / "examples").mkdir()
    shutil.copy(ROOT / "examples" / "digits.onnx", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/api.md",
        "docs/c-api.md",
        "docs/cache.md",
        "docs/custom-operators.md",
        "docs/precision.md",
        pytest.param("docs/quantization.md", marks=needs_onnxruntime),
    ],
)
def test_an_opening_example_prints_what_its_comments_say(page, beside_the_model, capsys):
    code = first_example(page, "python")
    exec(compile(code, page, "exec"), {})
    expected = re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert expected and capsys.readouterr().out.splitlines() == expected


@pytest.mark.parametrize("page", ["docs/commands.md", "docs/limits.md", "docs/precision.md"])
def test_opening_commands_succeed(page, beside_the_model):
    for line in first_example(page, "sh").splitlines():
        program, *arguments = shlex.split(line)
        assert program == "jitort" and main(arguments) == 0, line


def test_the_worked_operator_is_the_real_one():
    page = (ROOT / "docs" / "adding-an-operator.md").read_text(encoding="utf-8")
    listings = re.findall(r"`([\w/]+\.py)`[^`]*```python\n(.*?)```", page, re.DOTALL)
    assert len(listings) == 2
    for path, code in listings:
        assert (ROOT / path).read_text(encoding="utf-8") == code, path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)$", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    for path in re.findall(r"`((?:\w+/)+\w+\.py)`", prose(page)):
        folders = ROOT, ROOT / "jitort", ROOT / "jitort" / "lower"
        assert any((folder / path).exists() for folder in folders), path
