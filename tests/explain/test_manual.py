"""The manual's picture is of today's graph."""

from pathlib import Path
from xml.etree import ElementTree

import einc

ROOT = Path(__file__).parents[2]


def test_the_picture_has_the_words_of_the_graph():
    drawn = einc.load(ROOT / "benchmarks/programs/cells.ein").lstm.graph().to_svg()
    new, old = (
        sorted(element.text or "" for element in ElementTree.fromstring(svg).iterfind(".//{*}text"))
        for svg in (drawn, (ROOT / "docs/lstm.svg").read_text("utf-8"))
    )
    assert new == old
