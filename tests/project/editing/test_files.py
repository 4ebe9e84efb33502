import os

import pytest

from forerun.errors import ProjectError
from forerun.project.editing.design import Design
from forerun.project.editing.draft import Draft


def everything(root):
    return {path: path.is_file() and path.read_bytes() for path in root.parent.rglob("*")}


def test_a_save_keeps_the_byte_order_mark_the_line_endings_and_the_permissions(folder):
    path = folder.write("steps/a.sql", b"\xef\xbb\xbf-- one\r\n-- two\nselect 1\r\nfrom orders\r\n")
    path.chmod(0o640)
    draft = Draft(folder.root)
    assert draft.text("steps/a.sql") == "-- one\n-- two\nselect 1\nfrom orders\n"
    draft.write("steps/a.sql", draft.text("steps/a.sql").replace("1", "1,\n  2"))
    assert draft.save() == ["steps/a.sql"]
    assert path.read_bytes() == b"\xef\xbb\xbf-- one\r\n-- two\nselect 1,\r\n  2\r\nfrom orders\r\n"
    assert path.stat().st_mode & 0o777 == 0o640
    assert os.listdir(path.parent) == ["a.sql"]


@pytest.mark.parametrize("meanwhile", ["edited", "deleted", "created"])
def test_nothing_is_saved_if_one_file_has_changed_since_it_was_read(folder, meanwhile):
    design = Design(folder.steps(a="select 1", b="select 2").root)
    shown = design.draft.text("steps/b.sql")
    design.add_sql("c")
    if meanwhile == "deleted":
        (folder.root / "steps/b.sql").unlink()
    else:
        folder.write("steps/b.sql" if meanwhile == "edited" else "steps/c.sql", "select 'theirs'")
    design.draft.write("steps/a.sql", "select 10")
    design.draft.write("steps/b.sql", shown + "0")
    design.draft.refresh()
    before = everything(folder.root)
    with pytest.raises(ProjectError, match=r"changed since it was opened|is there already"):
        design.draft.save()
    assert everything(folder.root) == before
    assert design.draft.text("steps/a.sql") == "select 10"


def test_a_file_that_cannot_be_written_leaves_the_others_as_they_were(folder):
    draft = Draft(folder.steps(a="select 1").root)
    draft.write("steps/a.sql", "select 2")
    draft.create("steps/new/b.sql", "select 3")
    draft.create("macros/m.sql", "")
    folder.write("macros", "a file where the folder should be")
    before = everything(folder.root)
    with pytest.raises(ProjectError, match="cannot write"):
        draft.save()
    assert everything(folder.root) == before


@pytest.mark.parametrize("link", ["steps", "steps/a.sql"])
def test_a_link_out_of_the_project_is_not_written_through(folder, tmp_path, link):
    (outside := tmp_path / "outside/steps").mkdir(parents=True)
    (outside / "a.sql").write_text("select 1")
    (folder.root / link).parent.mkdir(exist_ok=True)
    (folder.root / link).symlink_to(outside.parent / link)
    with pytest.raises(ProjectError, match="leads out of the project"):
        Draft(folder.root).write("steps/a.sql", "select 2")


def test_a_link_that_appears_before_the_save_is_refused_too(folder, tmp_path):
    (design := Design(folder.root)).add_sql("a")
    (outside := tmp_path / "outside").mkdir()
    (folder.root / "steps").symlink_to(outside)
    with pytest.raises(ProjectError, match="leads out of the project"):
        design.draft.save()
    assert os.listdir(outside) == []


def test_a_link_within_the_project_stays_a_link(folder):
    shared = folder.steps(b="select 0").write("shared/a.sql", "select 1")
    (folder.root / "steps/a.sql").symlink_to(shared)
    (draft := Draft(folder.root)).write("steps/a.sql", "select 2")
    draft.save()
    assert (folder.root / "steps/a.sql").is_symlink() and shared.read_text() == "select 2"


@pytest.mark.parametrize(
    "name",
    ["", "../a", "/a", "a\\b", ".a", " a", "a\0", "a\nb", "x" * 300, "\ud800", "ORDERS", "failing.a", "_forerun"],
)
def test_an_odd_name_is_refused(folder, name):
    with pytest.raises(ProjectError):
        (design := Design(folder.root)).add_sql(name)
    assert design.draft.changes == {}
