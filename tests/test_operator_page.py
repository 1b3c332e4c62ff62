import runpy
from pathlib import Path

import pytest
from systems import needs_onnxruntime

pytestmark = needs_onnxruntime


@pytest.fixture(scope="module")
def tool():
    return runpy.run_path(str(Path(__file__).parent.parent / "tools" / "list_operators.py"))


def test_the_page_of_operators_is_current(tool):
    assert tool["PAGE"].read_text() == tool["page"](), "run python tools/list_operators.py"


def test_each_missing_operator_of_onnxruntime_has_a_reason(tool):
    assert not tool["missing"]() - tool["explained"](), "add these to REASONS in tools/list_operators.py"


def test_a_reason_is_printed_only_for_what_is_missing(tool, monkeypatch):
    monkeypatch.setitem(tool["REASONS"], "one reason", ("com.microsoft", "CDist"))
    monkeypatch.setitem(tool["REASONS"], "another reason", ("com.microsoft.nchwc", "Conv"))
    page = tool["page"]()
    assert "one reason" not in page and "| com.microsoft.nchwc: Conv | another reason |" in page
