"""The library from forerun.toml, its messages, its metadata, and other packages' operators."""

import subprocess
import sys

import pytest

import forerun as fr
from forerun import library

SEGMENTS = """
[steps.segments]
operator = "kmeans"
inputs = ["profiles"]
args = { columns = ["mornings", "nights"], k = %s }
"""
PLUGIN = """
import forerun as fr

@fr.step(category="restrictive", meta={"vendor": {"name": "acme"}})
def largest(rows: fr.Table, by: str) -> fr.Table:
    return rows.sort(f"{by} desc").limit(1)
"""


def test_kmeans_is_a_step_of_forerun_toml(folder):
    folder.write("data/profiles.csv", "id,mornings,nights\n1,9,0\n2,0,5\n3,7,0\n4,,1\n")
    folder.toml(SEGMENTS % 2)
    assert folder.run().keys() == {"segments", "segments_centres"}
    assert folder.rows("segments") == [(1, 9, 0, 1), (2, 0, 5, 0), (3, 7, 0, 1), (4, None, 1, None)]
    assert folder.rows("segments_centres") == [pytest.approx(row) for row in [(0, 0, 5), (1, 8, 0)]]
    assert folder.run() == {}


def test_missing_values_and_few_rows_do_not_break_the_fused_plan(folder):
    folder.write("data/points.csv", "id,x,y\n1,9,0\n2,,1\n3,0,5\n")
    folder.steps(kinds="select id as stereotype, x, y from points").toml("""
        [steps]
        a = { operator = "kmeans", inputs = ["points"], args = { columns = ["x", "y"], k = 4 } }
        b = { operator = "pca", inputs = ["points"], args = { columns = ["x", "y"] } }
        c = { operator = "stereotype_classification", inputs = ["points", "kinds"] }
    """).run()
    assert [[row[-1] is None for row in folder.rows(name)] for name in "abc"] == [[False, True, False]] * 3


def test_a_bad_argument_in_forerun_toml_is_named_with_its_line(folder):
    folder.write("data/profiles.csv", "id,mornings,nights\n1,9,0\n")
    folder.toml(SEGMENTS % 0)
    refusal = folder.refusal()
    assert "k must be a whole number of at least 1, not 0" in refusal
    assert "forerun.toml:" in refusal


def test_the_other_operators_give_from_forerun_toml_what_they_give_in_python(folder):
    path = folder.write("data/notes.csv", "id,text,x,y,ts\n1,aa bb,1,5,2015-06-01\n2,bb cc,3,2,2015-06-02\n")
    notes = fr.read(path)
    model, usual = library.word2vec_train(notes, size=2, min_count=1), library.distribution_computation(notes)
    steps = {
        "model": ("word2vec_train", ["notes"], "size = 2, min_count = 1", model),
        "means": ("word2vec_vectorize", ["notes", "model"], "", library.word2vec_vectorize(notes, model)),
        "usual": ("distribution_computation", ["notes"], "", usual),
        "peaks": ("peak_detection", ["notes", "usual"], "ratio = 1", library.peak_detection(notes, usual, ratio=1)),
    }
    folder.toml(
        "".join(
            f'[steps.{name}]\noperator = "{operator}"\ninputs = {inputs}\nargs = {{ {args} }}\noutput = true\n'
            for name, (operator, inputs, args, _) in steps.items()
        )
    ).run()
    for name, (*_, expected) in steps.items():
        assert folder.rows(name) == sorted(expected.to_list()) != []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: library.kmeans(t, ["xx"]), 'no column named "xx"'),
        (lambda t: library.kmeans(t, ["text"]), 'columns must hold numbers, but "text" is VARCHAR'),
        (lambda t: library.kmeans(t, []), "columns must be a list of column names"),
        (lambda t: library.kmeans(t, ["x", "X"]), 'columns has "x" twice'),
        (lambda t: library.kmeans(t, ["x"], seed=None), "seed must be a whole number"),
        (lambda t: library.pca(t, ["x"], k=2), "k must be a whole number from 1 to 1, not 2"),
        (lambda t: library.grep(t, "("), "missing )"),
        (lambda t: library.grep(t, "a", invert="no"), "invert must be true or false"),
        (lambda t: library.tfidf(t, text="x", key="x"), 'text must name a column of text, but "x" is INTEGER'),
        (lambda t: library.logistic_train(t, ["x"], label="text", c=0), "c must be a number above 0"),
        (lambda t: library.logistic_classify(t, t, ["x"]), "the second input, model, must come from logistic_train"),
        (lambda t: library.user_profiling(t, by="x", end="June"), "end must be a date"),
        (lambda t: library.distribution_computation(t, time="text"), "time must name a column of timestamps"),
        (lambda t: library.peak_detection(t, library.distribution_computation(t, "x")), "that is by: x"),
    ],
)
def test_a_bad_argument_is_named_with_the_line_of_the_call(call, message):
    with pytest.raises(fr.ProjectError) as caught:
        call(fr.sql("select 1 as x, 'a' as text, date '2015-06-01' as ts"))
    assert message in str(caught.value)
    assert "library." in caught.value.place.excerpt


def test_a_missing_package_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(fr.ProjectError, match=r'(?s)kmeans needs scikit-learn.*pip install "\.\[ml\]"'):
        library.kmeans(fr.sql("select 1 as x"), ["x"])


def test_importing_the_library_loads_nothing_heavy():
    code = "import sys, forerun.library; print(*{'sklearn', 'gensim', 'scipy', 'pandas'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_every_operator_describes_its_inputs_outputs_and_arguments(folder):
    trees = {tree["name"]: tree for tree in folder.json("operators")["operators"]}
    assert sorted(trees) == library.__all__
    for tree in trees.values():
        assert tree["category"] in ("blocking", "non-blocking", "restrictive")
        assert [list(tree["constraints"][side]) for side in ("input", "output")] == [tree["inputs"], tree["outputs"]]
        assert all({"type", "description"} <= each.keys() for each in tree["arguments"].values())


def test_another_package_adds_an_operator_by_an_entry_point(folder, tmp_path, monkeypatch):
    (info := tmp_path / "site/acme_operators-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-operators\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[forerun.operators]\nlargest = acme_operators:largest\n")
    (info.parent / "acme_operators.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(info.parent)
    folder.toml('[steps.top]\noperator = "largest"\ninputs = ["orders"]\nargs = { by = "amount" }').run()
    assert folder.rows("top") == [(2, "south", 20)]
    (tree,) = folder.json("operators", "--name", "largest")["operators"]
    assert (tree["package"], tree["vendor"]) == ("acme_operators", {"name": "acme"})
