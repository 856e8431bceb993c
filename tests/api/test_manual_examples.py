"""The Python in the README and in the manual runs."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/tutorial.md", "docs/coming-from.md", "docs/python.md", "docs/streams.md"]
)
def test_python_blocks_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    blocks = re.findall(r"```python\n(.*?)```", Path(page).read_text("utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def test_the_first_example_runs(capsys):
    runpy.run_path(str(ROOT / "examples/moving_average.py"))
    assert "plan of latest" in capsys.readouterr().out
