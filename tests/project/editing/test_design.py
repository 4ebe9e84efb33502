import pytest
from reading import opened

from forerun.errors import ProjectError
from forerun.project.editing import sql
from forerun.project.editing.design import Design
from forerun.run.commands.cataloguing import operators
from forerun.run.commands.drafts import Trial, try_out


def look(design, name="", rows=False):
    finding = try_out(Trial.of(design.draft, name, "rows" if rows else "everything"))
    design.coded = design.coded if finding.coded is None else finding.coded
    return finding


def test_a_draft_is_previewed_before_anything_is_written_and_runs_once_saved(folder):
    design = Design(folder.root)
    (upload := design.place_for_upload("../Regions 2025.CSV")).write_text("region,boss\nnorth,Ann\nsouth,Bo\n")
    design.add_upload("my regions", upload)
    design.add_sql("order", "orders")
    design.connect("my regions", "order", ["region"])
    design.add_operator("found", operators(folder.root, "grep").operators[0])
    design.connect("order", "found")
    design.draft.update(("steps", "found"), {"args": {"pattern": "Ann"}, "checks": [{"holds": "amount > 5"}]})
    finding = look(design, "found", rows=True)
    assert sorted(finding.rows.rows) == [(1, "north", 10, "Ann"), (3, "north", 5, "Ann")]
    assert finding.failing.rows == [(3, "north", 5, "Ann", True)]
    assert finding.columns["my regions"] == [("region", "VARCHAR"), ("boss", "VARCHAR")]
    assert sorted(path.name for path in folder.root.glob("*/*")) == [
        ".gitignore",
        design.draft.scratch.name,
        "orders.csv",
    ]
    design.draft.update(("steps", "found"), {"checks": None})
    assert design.draft.save() == ["data/my regions.csv", "forerun.toml", "steps/order.sql"]
    folder.run()
    assert folder.rows("found") == sorted(finding.rows.rows)


def test_an_error_has_its_place_and_the_inputs_keep_their_columns(folder):
    design = Design(folder.steps(a="from orders").root)
    design.draft.write("steps/a.sql", "select id,\n  regoin from orders")
    finding = look(design, "a")
    assert (finding.problem.path, finding.problem.line, finding.problem.column, finding.width) == (
        "steps/a.sql",
        2,
        3,
        6,
    )
    assert [name for name, _ in finding.columns["orders"]] == ["id", "region", "amount"]
    design.items()
    design.draft.write("steps/a.sql", "select from from")
    assert design.items()["a"].reads == ("orders",)


def test_a_preview_needs_no_warehouse_and_leaves_the_caches_of_runs_alone(folder):
    folder.steps(a="from orders order by amount desc").run()
    design = Design(folder.root)
    design.draft.update(("sources", "orders"), {"columns": {"amount": "varchar"}})
    before = {path: path.read_bytes() for path in (folder.root / ".forerun").rglob("*") if path.is_file()}
    with opened(folder.warehouse, read_only=False):
        assert [row[2] for row in look(design, "a", rows=True).rows.rows] == ["5", "20", "10"]
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("select 1", "select 1\nfrom b"),
        ("from a -- all\nwhere x", "from a -- all\njoin b using (k)\nwhere x"),
        ("from a select x;", "from a\njoin b using (k)\nselect x;"),
        (
            "with c as (from a where x) select x is distinct from y from c order by 1",
            "with c as (from a where x) select x is distinct from y from c\njoin b using (k)\norder by 1",
        ),
    ],
)
def test_connecting_joins_at_the_end_of_the_from_clause(before, after):
    assert sql.joined("s.sql", before, "b", ["k"]) == after


def test_a_cycle_cannot_be_drawn(folder):
    with pytest.raises(ProjectError, match="read itself"):
        Design(folder.steps(a="from orders", b="from a", c="from b").root).connect("c", "a")


SETTINGS = """
[steps.a]  # first
checks = [{ unique = ["id"], on_fail = "warn" }]

[steps.parts]
operator = "pca"
inputs = ["A"]
args = { columns = ["id", "amount"], k = 1 }

[workflows.main]
outputs = ["a", "b", "parts_components"]
"""


def test_a_rename_reaches_readers_operators_and_workflows(folder):
    folder.toml(SETTINGS).steps(
        a="from orders",
        b="select a.id, 'a' as t, (select count(*) from failing.a f) n from a",
        c="from parts_components",
    )
    folder.run()
    look(design := Design(folder.root))
    design.rename("a", "first one")
    design.rename("parts", "axes")
    assert look(design).problem is None
    design.draft.save()
    folder.run()
    assert not (folder.root / "steps/a.sql").exists()
    assert (folder.root / "steps/c.sql").read_text() == "from axes_components"
    assert folder.rows('"first one"') == folder.rows("a")
    assert folder.rows("axes_components") == folder.rows("parts_components")
    assert folder.rows("b") == [(1, "a", 0), (2, "a", 0), (3, "a", 0)]


@pytest.mark.parametrize(
    ("reader", "refusal"),
    [("with z as (select 1) from a", "a CTE named"), ("from previous.a", "keeps a history"), ("from from", "syntax")],
)
def test_a_rename_that_could_change_a_result_changes_nothing(folder, reader, refusal):
    design = Design(folder.steps(a="from orders", b="from a", c=reader).root)
    with pytest.raises(ProjectError, match=refusal):
        design.rename("a", "z")
    assert design.draft.changes == {}


def test_removing_takes_the_settings_too_but_never_data_or_what_is_read(folder):
    design = Design(folder.toml(SETTINGS).steps(a="from orders", b="select 1").root)
    look(design)
    with pytest.raises(ProjectError, match="is read by parts"):
        design.remove("a")
    design.remove("parts")
    design.remove("a")
    with pytest.raises(ProjectError, match="cannot be removed here"):
        design.remove("orders")
    design.draft.save()
    assert (folder.root / "forerun.toml").read_text().strip() == '[workflows.main]\noutputs = ["b"]'
    assert folder.run().keys() == {"b"}


def test_a_line_of_the_settings_leads_to_its_source_or_step(folder):
    text = "sources.orders.nulls = ['']\n[steps.\"Total\"] # [x]\nchecks = [\n  { holds = 'a' },\n]\n[params]\nn = 1"
    design = Design(folder.steps(total="select 1").toml(text).root)
    names = [design.name_at(design.items(), "forerun.toml", line) for line in range(8)]
    assert names == ["", "orders", "total", "total", "total", "total", "", ""]


def test_a_table_on_an_engine_is_added_as_a_source(folder):
    (design := Design(folder.root)).add_table("sales", "shop", "public.sales")
    assert design.draft.section("sources") == {"sales": {"engine": "shop", "table": "public.sales"}}
    assert design.item("sales").kind == "source"


def test_settings_of_a_wrong_shape_do_not_hide_what_has_changed(folder):
    design = Design(folder.toml("[[steps]]\nname = 'total'").root)
    design.draft.update(("sources", "orders"), {"nulls": ["NA"]})
    assert design.changed(design.items()) == {"orders"}


@pytest.mark.parametrize("to", ["../out.csv", "~/out.csv", "/out.csv", "linked/out.csv", "{workflow}/out.csv"])
def test_no_output_is_sent_out_of_the_project(folder, tmp_path, to):
    (folder.root / "linked").symlink_to(tmp_path)
    design = Design(folder.steps(total="select 1").toml('[workflows.".."]').root)
    with pytest.raises(ProjectError, match="leads out of the project"):
        design.draft.update(("steps", "total"), {"to": to})
    with pytest.raises(ProjectError, match="cannot be a name"):
        design.add_workflow("../up")
    assert not design.draft.changes
    design.draft.update(("steps", "total"), {"to": "out/total.csv"})
    assert design.draft.setting("steps", "total", "to") == "out/total.csv"


def test_a_rename_reaches_checks_and_clearing_a_table_keeps_its_comments(folder):
    text = (
        '[steps.x]\n# to = "old.csv"\nalways = true\n\n[steps.y]\nchecks = [{ holds = "id in (select id from x)" }]\n'
    )
    design = Design(folder.steps(x="from orders", y="from orders").toml(text).root)
    design.draft.update(("steps", "x"), {"always": None})
    design.rename("x", "z")
    assert design.draft.text("forerun.toml") == text.replace("x", "z").replace("always = true\n", "")


def test_sql_is_connected_before_its_sample_and_while_the_settings_are_broken(folder):
    design = Design(folder.steps(x="from orders using sample 1", y="select 1 as id").toml("a = = 1").root)
    design.connect("y", "x", ["id"])
    assert design.draft.text("steps/x.sql") == "from orders\njoin y using (id)\nusing sample 1"
