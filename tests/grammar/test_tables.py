"""The parser's tables, as they come with einc and as they are made for another Lark."""

from pathlib import Path

import lark

from einc.grammar import parse, tables

SOURCE = "pub fn f(x: [float; T]) { let h[t in 1..T] = 0.5 * h[t - 1] + x[t]; h }"


def test_the_tables_are_those_of_the_grammar():
    digest = Path(tables.__file__).with_suffix(".txt").read_text().partition("-")[0]
    remedy = 'run: python -c "from einc.grammar.tables import write_tables; write_tables()"'
    assert tables._key(tables._grammar()).startswith(digest), remedy


def test_another_version_of_lark_makes_its_own_once(monkeypatch, tmp_path):
    expected = repr(parse(SOURCE, "f.ein"))
    monkeypatch.setenv("EINC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(lark, "__version__", "0.0")
    for _ in range(2):
        tables.lark_parser.cache_clear()
        assert repr(parse(SOURCE, "f.ein")) == expected
        assert len(list(tmp_path.iterdir())) == 1
        monkeypatch.setattr(tables, "_tables", None)
