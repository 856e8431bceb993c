"""Graphs, as Graphviz itself reads them."""

import json
import re
import subprocess
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

import einc
from einc.cli import app
from tests.explain.programs import HOSTILE, HOSTILE_COMMENT, HOSTILE_FILE, MODELS


@pytest.fixture(scope="module")
def m():
    return einc.compile(MODELS)


def read_by_graphviz(graph):
    """The titles of the nodes in each box, and the words on the visible edges between each two nodes."""
    done = subprocess.run(["dot", "-Tjson"], input=graph.to_dot(), capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stderr) == (0, "")
    laid_out = json.loads(done.stdout)
    objects = laid_out["objects"]

    def words(item):
        return [step["text"] for step in item.get("_ldraw_", ()) if step["op"] == "T"]

    boxes = {
        " / ".join(words(box)): {words(objects[number])[0] for number in box["nodes"]}
        for box in objects
        if box["name"].startswith("cluster")
    }
    edges = {}
    for edge in laid_out["edges"]:
        ends = ("head", "tail") if edge.get("dir") == "back" else ("tail", "head")
        if edge.get("style") not in ("invis", "dotted"):
            edges.setdefault(tuple(words(objects[edge[end]])[0] for end in ends), []).extend(words(edge))
    return boxes, edges


def test_offsets_are_on_the_edges_and_recurrences_are_set_apart(m):
    boxes, edges = read_by_graphviz(m.viterbi.graph())
    best, path = "best[b, t, s]", "path[b, t]"
    assert boxes == {"recurrence over t": {best}, "recurrence over t, reversed": {path}}
    assert edges == {
        ("start", best): [],
        ("emit", best): [],
        ("step", best): [],
        (best, best): ["t - 1"],
        (best, path): [],
        ("step", path): ["path[b, t + 1]"],
        (path, path): ["t + 1"],
        (path, "result"): [],
    }
    assert read_by_graphviz(m.table.graph())[1]["D[i, j]", "D[i, j]"] == ["i - 1, j", "i, j - 1"]


def test_families_are_grouped_by_function_and_the_library_is_folded(m):
    boxes, edges = read_by_graphviz(m.layer.graph())
    assert boxes["gate, line 37"] == {"linear(…)", "z[j]", "out[j]"}
    assert boxes["scan, line 37 / recurrence over t"] == boxes["gate, line 37"] | {"state[t, i]"}
    assert edges["state[t, i]", "z[j]"] == ["t - 1"] and ("softmax(…)", "result") in edges
    assert "largest" in read_by_graphviz(m.layer.graph().expand())[0]["softmax, line 37"]


def test_unrolling_follows_the_reads_cell_by_cell(m):
    assert set(read_by_graphviz(m.fibonacci.graph().unroll(4))[1]) == {
        *((f"f[{t - back}]", f"f[{t}]") for t in (2, 3) for back in (1, 2)),
        *((f"x[{t}]", f"f[{t}]") for t in (2, 3)),
        ("f[T - 5]", "result"),
    }
    assert set(read_by_graphviz(m.table.graph().unroll(2))[1]) == {
        (f"D[{i - up}, {j - 1 + up}]", f"D[{i}, {j}]") for i in (0, 1) for j in (0, 1) for up in (0, 1)
    }
    edges = read_by_graphviz(m.viterbi.graph().unroll(2))[1]
    assert {("path[:, T - 1]", "path[:, T - 2]"), ("best[:, 0]", "best[:, 1]")} <= set(edges)
    assert ("path[:, T - 2]", "path[:, T - 3]") not in edges


def test_a_read_of_all_earlier_steps_has_an_edge_from_each():
    kernel = einc.compile("let h[t in 0..T] = 1 + sum[k in 0..t](h[k])").main
    assert set(read_by_graphviz(kernel.graph().unroll(4))[1]) == {
        (f"h[{k}]", f"h[{t}]") for t in range(4) for k in range(t)
    }


@pytest.mark.parametrize(
    ("steps", "code"), [(0, "invalid-argument"), (2.0, "invalid-argument"), (10**9, "limit")]
)
def test_a_wrong_number_of_steps(m, steps, code):
    with pytest.raises(einc.EincError) as caught:
        m.table.graph().unroll(steps).to_dot()
    assert caught.value.code == code


def test_names_and_comments_stay_text(tmp_path):
    (tmp_path / HOSTILE_FILE).write_text(HOSTILE, "utf-8")
    graph = einc.load(tmp_path / HOSTILE_FILE).digraph.graph()
    edges = read_by_graphviz(graph)[1]
    assert len(edges) == 7 and edges["subgraph[edge]", "subgraph[edge]"] == ["edge - 1"]
    svg = ElementTree.fromstring(graph.to_svg())
    tags = {element.tag.partition("}")[2] for element in svg.iter()}
    assert tags <= {"svg", "g", "a", "title", "text", "path", "polygon"}
    comment = HOSTILE_COMMENT.replace("\x01", "\ufffd")
    texts = [element.text for element in svg.iterfind(".//{*}text")]
    assert comment in " ".join(texts) and "__α__[edge]" in texts
    assert any('if "</font>\\"`#1;" != ""' in text for text in texts)
    tips = [link.get("{http://www.w3.org/1999/xlink}title") for link in svg.iterfind(".//{*}a")]
    assert any(tip.startswith("line 3: let subgraph[-1] = 0.0 // </font> <b>") for tip in tips)


def test_mermaid_has_the_users_words_only_in_escaped_labels():
    text = einc.compile(HOSTILE).digraph.graph().to_mermaid()
    labels = [label.split("<br/>") for label in re.findall(r'"([^"]*)"', text)]
    assert not any(re.search(r"[<>`*%&\\]|#(?!\d+;)|\b_", line) for label in labels for line in label)
    titles = [re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label[0]) for label in labels]
    assert {"end", "subgraph[edge]", "__α__[edge]", "click[i]", "edge - 1"} <= set(titles)
    assert not re.search("click|α|edge", re.sub(r'"[^"]*"', "", text))


def test_the_command_writes_each_format(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.ein").write_text(MODELS)

    def run(options):
        return CliRunner().invoke(app, f"graph m.ein fibonacci {options}".split(), catch_exceptions=False)

    for name, start in {
        "g.svg": b"<?xml",
        "g.PNG": b"\x89PNG",
        "g.dot": b"digraph",
        "g.mmd": b"flowchart",
    }.items():
        assert run(f"-o {name}").exit_code == 0 and (tmp_path / name).read_bytes().startswith(start)
    assert "f[3]" in run("--unroll 4").stdout
    assert [run(options).exit_code for options in ("-o g.gif", "--unroll 0", "-o absent/g.dot")] == [2, 2, 1]
    drawn = (tmp_path / "g.svg").read_bytes()
    monkeypatch.setenv("PATH", str(tmp_path))
    failed = run("-o g.svg")
    assert failed.exit_code == 1 and "apt install graphviz" in failed.stderr
    assert (tmp_path / "g.svg").read_bytes() == drawn and run("-o g.mmd").exit_code == 0


def test_an_unrolled_graph_folds_the_library_and_has_no_lines_to_weights(m):
    edges = read_by_graphviz(m.layer.graph().unroll(2))[1]
    assert {("x[1]", "linear(…)[1]"), ("linear(…)[1]", "z[1]"), ("state[T - 1]", "softmax(…)")} <= set(edges)
    assert ("largest", "e") in read_by_graphviz(m.layer.graph().unroll(2).expand())[1]
    decay = einc.compile("let a = exp(-k); let h[0] = 1.0; let h[t in 1..T] = a * h[t - 1]").main.graph()
    assert set(read_by_graphviz(decay.unroll(2))[1]) == {("h[0]", "h[1]")}
    assert "uses a" in decay.unroll(2).to_dot() and "max(1" not in decay.to_dot()


def test_loops_inside_a_step_stay_whole_where_they_would_be_too_many_cells():
    graph = einc.compile("""
        let h[0] = x
        let h[t in 1..T] = { let s[-1] = 0.0; let s[i in 0..len(x)] = tanh(s[i - 1] + h[t - 1, i]); s }
    """).main.graph()
    assert ("s[1, 0]", "s[1, 1]") in read_by_graphviz(graph.unroll(2))[1]
    assert ("h[28]", "s[29]") in read_by_graphviz(graph.unroll(30))[1]


@pytest.mark.parametrize(("layers", "copies"), [(3, 1), (4, 4)])
def test_an_argument_of_many_frames_is_drawn_beside_each(layers, copies):
    layer = "fn layer(v, gain) { let y[i] = tanh(gain * v[i]); y }"
    graph = einc.compile(f"{layer}\nlet out = x{' |> layer(gain)' * layers}").main.graph()
    assert graph.to_mermaid().count('["gain"]') == copies
