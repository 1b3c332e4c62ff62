import runpy
from pathlib import Path


def test_the_page_of_operators_is_current():
    tool = runpy.run_path(str(Path(__file__).parent.parent / "tools" / "list_operators.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run python tools/list_operators.py"
