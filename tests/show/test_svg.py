import random
from itertools import combinations, pairwise
from xml.etree import ElementTree

import pytest

import forerun as fr
from forerun.project.scaffold import create
from forerun.run.reports import Explanation, NodeView, PlanView, RewriteUse, RootView
from forerun.show.layout import Box, arrange
from forerun.show.svg import draw


def explanation(inputs, words="x", actual=None):
    nodes = [
        NodeView(id=i, operator=words, detail=words, step=words, inputs=read, rows=7, seconds=0, actual_rows=actual)
        for i, read in enumerate(inputs)
    ]
    view = PlanView(
        stage="", nodes=nodes, outputs=[RootView(workflow="main", name=words, node=len(nodes) - 1)], seconds=0
    )
    uses = [RewriteUse(rule="rule", transition="swap", summary=words, steps=[words])]
    return Explanation(before=view, after=view, rewrites=uses, fragments=[], as_text={}, versions=1, planning_seconds=0)


def texts(picture, tag="text"):
    return [element.text or "" for element in ElementTree.fromstring(picture).iterfind(f".//{{*}}{tag}")]


def boxes(picture, kind):
    return ElementTree.fromstring(picture).findall(f".//*[@class='{kind}']")


def test_a_project_is_drawn_with_its_steps_outputs_and_rewrites(tmp_path):
    create(tmp_path)
    report = fr.Project(tmp_path).explain()
    rewrites = {f"{use.rule} [{use.transition}]" for use in report.rewrites}
    assert rewrites and {"scan orders", "paid_orders", "main.revenue", *rewrites} <= set(texts(draw(report, None)))


@pytest.mark.parametrize(
    ("stage", "titles"),
    [
        (None, ["As written", "Optimized", "Rewrites"]),
        ("lift", ["As written"]),
        ("rewrite", ["Optimized", "Rewrites"]),
        ("execute", ["Optimized", "Rewrites"]),
    ],
)
def test_a_stage_shows_its_own_plan(stage, titles):
    shown = texts(draw(explanation([[]]), stage))
    assert [text for text in shown if text in ("As written", "Optimized", "Rewrites")] == titles


def test_actual_rows_stand_beside_the_estimate():
    assert "~7 rows, 9 actual" in texts(draw(explanation([[]], actual=9), None))


def test_a_node_with_several_readers_is_drawn_once_and_marked():
    picture = draw(explanation([[], [0], [1], [1], [2, 3]]), "lift")
    assert [len(boxes(picture, kind)) for kind in ("source", "shared", "operator", "output")] == [1, 1, 3, 1]


def test_a_users_text_stays_text():
    picture = draw(explanation([[], [0]], "<b>é & ]]>\x00\x1b\ud800\uffff'\""), None)
    assert picture.isascii()
    assert "<b>é & ]]>'\"" in texts(picture)


@pytest.mark.parametrize(("words", "most"), [("column, " * 99, 32), ("x" * 999, 32), ("地域" * 99, 16)])
def test_long_text_is_cut_to_its_box_and_whole_in_the_tooltip(words, most):
    (box,) = boxes(draw(explanation([[], [0]], words), "lift"), "operator")
    assert max(len(text.text) for text in box.iterfind(".//{*}text")) <= most
    assert words in box.find("{*}title").text


def test_far_readers_get_references_so_that_a_deep_plan_stays_small():
    inputs = [[], *([i - 1, i // 2] for i in range(1, 3000))]
    picture = draw(explanation(inputs), "lift")
    assert boxes(picture, "reference")
    assert len(picture) < 2000 * len(inputs)


@pytest.mark.parametrize("seed", range(10))
def test_boxes_do_not_overlap_and_edges_run_down(seed):
    chance = random.Random(seed)
    inputs = [chance.choices(range(i), k=chance.randint(0, 3)) if i else [] for i in range(40)]
    layout = arrange([Box(100, 30, read) for read in inputs])
    assert all(abs(x1 - x2) >= 100 or abs(y1 - y2) >= 30 for (x1, y1), (x2, y2) in combinations(layout.corners, 2))
    assert all(-1e-6 <= x <= layout.width - 100 + 1e-6 and 0 <= y <= layout.height - 30 for x, y in layout.corners)
    assert len(layout.edges) == sum(map(len, inputs))
    assert all(a[1] <= b[1] for edge in layout.edges for a, b in pairwise(edge))


def test_crossings_that_an_order_avoids_are_avoided():
    edges = arrange([Box(100, 30, read) for read in ([], [], [0], [1], [0], [1])]).edges
    assert all((a[0][0] - b[0][0]) * (a[-1][0] - b[-1][0]) >= 0 for a, b in combinations(edges, 2))
