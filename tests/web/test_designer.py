"""The designer, in a browser."""

import re
import tomllib

from playwright.sync_api import expect

VALUES = "(inputs) => inputs.map((each) => each.value)"
SETTINGS = """# Ours.
[params]
api_token = "hunter2"   # rotated monthly
least     = 1

[engines.shop]
type = "postgres"
url = "postgresql://ann:s3cret@db.example/shop"

# The one that finance reads.
[steps.total]
meta = { owner = "finance" }
"""


class Designer:
    def __init__(self, page):
        self.page, self.sql = page, page.locator(".cm-content")

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def field(self, label):
        return self.page.locator(f'input[aria-label="{label}"]')

    def type(self, label, text):
        self.field(label).fill(text)

    def choose(self, label, option):
        self.field(label).click()
        self.page.get_by_role("option", name=option, exact=True).click()

    def add(self, name):
        self.field("Name").fill(name)
        self.press("Add")
        self.shows(name)

    def pick(self, name):
        """On the graph, where a card's text lets the click through."""
        card = self.page.locator(".graph text").get_by_text(name, exact=True)
        self.press("Fit")
        card.click(force=True)
        self.shows(name)

    def shows(self, name):
        expect(self.page.locator("aside h2").first).to_have_text(name)
        expect(self.page.get_by_role("dialog")).to_have_count(0)

    def tab(self, name):
        self.page.get_by_role("tab", name=name).click()

    def save(self):
        self.press("Save")
        expect(self.page.get_by_text("Saved ").last).to_be_visible()
        expect(self.page.get_by_role("button", name="Run", exact=True)).to_be_enabled()

    def region(self, name):
        return self.page.get_by_role("region", name=name, exact=True)


def test_a_pipeline_is_built_from_nothing_fails_is_mended_and_is_read(tmp_path, serve, visit):
    (tmp_path / "shops.csv").write_text("shop,region\n1,north\n2,north\n3,south\n")
    (tmp_path / "orders.csv").write_text("shop,amount\n1,10\n2,5\n3,n/a\n3,70\n")
    page = visit(serve(root := tmp_path / "new"))
    page.get_by_role("link", name="Build one in the designer").click()
    designer = Designer(page)
    designer.press("Source")
    designer.field("Path").fill("../shops.csv")
    designer.add("shops")
    designer.press("Source")
    page.locator("input[type=file]").set_input_files(tmp_path / "orders.csv")
    expect(designer.field("Name")).to_have_value("orders")
    designer.add("orders")

    designer.press("SQL step")
    designer.add("sales")
    designer.pick("shops")
    designer.press("Connect")
    designer.pick("sales")
    expect(designer.sql).to_contain_text("join shops using (shop)")
    designer.press("SQL step")
    designer.add("totals")
    designer.sql.fill("select regoin, sum(amount::int) as amount from sales group by all")
    expect(page.locator(".editor .wrong")).to_have_text("regoin")
    designer.sql.fill("select region, sum(amount::int) as amount from sales group by all")
    expect(page.locator(".editor .wrong")).to_have_count(0)
    designer.tab("Checks")
    designer.press("Condition")
    designer.type("holds", "amount > 0")

    designer.press("Operator")
    designer.choose("Operator", "grep")
    designer.add("northern")
    designer.type("pattern *", "^n")
    designer.press("Workflows")
    designer.type("retries", "0")
    assert not {"steps", "data", "forerun.toml"} & {path.name for path in root.iterdir()}
    designer.save()
    assert tomllib.loads((root / "forerun.toml").read_text()) == {
        "sources": {"shops": {"path": "../shops.csv"}},
        "steps": {
            "totals": {"checks": [{"holds": "amount > 0"}]},
            "northern": {"operator": "grep", "inputs": ["totals"], "args": {"pattern": "^n"}},
        },
        "workflows": {"main": {"retries": 0}},
    }

    designer.press("Run")
    expect(designer.region("Latest run")).to_contain_text("Could not convert string 'n/a'")
    page.get_by_role("link", name="Open in the designer").click()
    designer.shows("totals")
    designer.sql.fill("select region, sum(try_cast(amount as int)) as amount from sales group by all order by 1")
    designer.sql.press("Control+Enter")
    expect(designer.region("Preview").locator("td")).to_have_text(["north", "15", "south", "70"])
    designer.save()
    designer.press("Run")
    expect(designer.region("Workflows")).to_contain_text("up to date")

    page.goto("/graph?step=northern&tab=rows")
    expect(page.locator("aside td")).to_have_text(["north", "15"])
    page.get_by_role("link", name="Plan").first.click()
    designer.press("Next rewrite")
    expect(designer.region("After")).to_be_visible()
    expect(page).to_have_url(re.compile("rewrite=1"))


def test_a_save_keeps_the_rest_and_refuses_what_it_should(folder, serve, visit, tmp_path):
    fetched = "select 'postgresql://ann:s3cret@db.example' as url"
    folder.steps(total="select sum(amount) as amount from orders\n", fetched=fetched).toml(SETTINGS)
    folder.write(
        "steps/code.py", 'import forerun as fr\nTOKEN = "hunter2"\n@fr.step\ndef coded(total: fr.Table): return total'
    )
    (outside := tmp_path / "outside.sql").write_text("select 1")
    (folder.root / "steps/linked.sql").symlink_to(outside)
    designer = Designer(page := visit(serve(folder.root), "/design?step=coded"))

    def assert_no_secret():
        assert not re.search("hunter2|s3cret", page.content() + str(page.locator("input").evaluate_all(VALUES)))

    designer.shows("coded")
    assert_no_secret()
    designer.pick("fetched")
    assert_no_secret()
    designer.press("Workflows")
    designer.type("schedule", "0 2 * * *")
    designer.tab("Params")
    designer.type("least", "2")
    assert_no_secret()
    designer.save()
    schedule = '\n[workflows.main]\nschedule = "0 2 * * *"\n'
    assert (folder.root / "forerun.toml").read_text() == SETTINGS.replace("= 1\n", "= 2\n") + schedule

    designer.pick("linked")
    designer.sql.fill("select 2")
    expect(page.get_by_text("this leads out of the project").first).to_be_visible()
    designer.press("SQL step")
    designer.field("Name").fill("../escaped")
    designer.press("Add")
    expect(page.get_by_role("dialog")).to_contain_text("cannot be a name")
    designer.press("Cancel")

    page.goto("/design?file=forerun.toml&line=12")
    designer.shows("total")
    designer.sql.fill("select 1 as mine")
    folder.steps(total="select 2 as theirs")
    designer.press("Save")
    expect(page.get_by_text("this file has changed since it was opened")).to_be_visible()
    expect(designer.sql).to_have_text("select 1 as mine")
    assert ((folder.root / "steps/total.sql").read_text(), outside.read_text()) == ("select 2 as theirs", "select 1")

    folder.write("dbt_project.yml", "name: shop")
    designer.press("1 unsaved")
    designer.press("Undo all")
    expect(designer.sql).to_have_text("select 2 as theirs")
    page.goto("/design")
    expect(page.get_by_text("There is no such view")).to_be_visible()
