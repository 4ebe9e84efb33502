"""Running from the page, and a page that may not."""

import re
import socket

from playwright.sync_api import expect

GATED = """
import pathlib, time
import forerun as fr

@fr.function
def gated(amount: int) -> int:
    pathlib.Path({root!r}, "entered").touch()
    while not pathlib.Path({root!r}, "open").is_dir():
        time.sleep(0.05)
    return amount
"""


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def test_a_run_fails_is_mended_and_is_verified(folder, serve, visit):
    folder.steps(totals="select region::int as region, sum(amount) as amount from orders group by all")
    page = visit(serve(folder.root))
    page.get_by_role("button", name="Run all").click()
    expect(region(page, "Latest run")).to_contain_text(
        re.compile("Could not convert string 'north'.*totals.sql:1", re.S)
    )
    expect(region(page, "Workflows")).to_contain_text("failed")

    folder.steps(totals="select region, sum(amount) as amount from orders group by all")
    page.get_by_role("button", name="Run all").click()
    expect(region(page, "Workflows")).to_contain_text("up to date")
    expect(page.get_by_role("alert").filter(has_text="north")).to_have_count(0)
    assert folder.rows("totals") == [("north", 15), ("south", 20)]

    folder.sql("update totals set amount = 99 where region = 'south'")
    page.get_by_role("button", name="Verify all").click()
    expect(region(page, "Verification")).to_contain_text("1 row missing and 1 extra")
    expect(region(page, "Verification")).to_contain_text("99")

    page.get_by_role("link", name="History").click()
    page.get_by_role("link", name="Only failed").click()
    expect(region(page, "Run 1")).to_contain_text("Could not convert")


def test_a_run_is_watched_and_cancelled_and_a_preview_holds_no_run_up(folder, serve, visit, tmp_path):
    folder.write("steps/gate.py", GATED.format(root=str(tmp_path)))
    folder.steps(total="select sum(amount) as amount from orders", slow="select gated(amount::int) from total")
    folder.toml('[workflows.main]\noutputs = ["total"]\n[workflows.stuck]\noutputs = ["slow"]').run(workflow="main")
    next(folder.root.glob(".forerun/cache/ledger-*")).unlink()  # as after an upgrade
    page = visit(serve(folder.root))
    region(page, "Workflows").get_by_role("row").filter(has_text="stuck").get_by_role("button", name="Run").click()
    expect(region(page, "Running")).to_contain_text("building stuck.slow")
    assert not folder.json("status", "--workflow", "main")["outputs"][0]["stale"]
    page.get_by_role("link", name="total").click()
    page.get_by_role("tab", name="Rows").click()
    expect(page.locator("aside td")).to_have_text("35")
    page.get_by_role("link", name="Running").click()
    page.get_by_role("button", name="Cancel").click()
    expect(region(page, "Latest run")).to_contain_text("cancelled")
    assert folder.tables() == {"main.total"}

    (tmp_path / "entered").unlink(missing_ok=True)
    page.goto("/graph?step=slow&tab=rows")
    for _ in range(1200):
        if (tmp_path / "entered").exists():
            break
        page.wait_for_timeout(50)
    assert (tmp_path / "entered").exists()
    folder.write("data/orders.csv", "id,region,amount\n1,north,7\n")
    assert list(folder.run(workflow="main")) == ["total"]
    (tmp_path / "open").mkdir()
    expect(page.locator("aside td")).to_have_text("7")


def test_a_read_only_page_follows_the_folder_and_shows_no_button_and_no_secret(folder, serve, visit, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SHOP_URL", f"postgresql://ann:s3cret@127.0.0.1:{deaf.getsockname()[1]}/shop")
        page = visit(serve(folder.root, "--read-only"))
        expect(page.get_by_text("This project has no step yet")).to_be_visible()
        folder.steps(total="select sum(amount) from")
        expect(page.get_by_role("alert").filter(has_text="steps/total.sql:1")).to_be_visible()
        folder.steps(total="select sum(amount) from orders")
        expect(region(page, "Workflows")).to_contain_text("never run")
        expect(page.locator(".view").get_by_role("button")).to_have_count(0)
        page.get_by_role("link", name="Plan").click()
        expect(region(page, "Optimized")).to_be_visible()
        expect(page.get_by_text(re.compile("Measure|Designer"))).to_have_count(0)

        folder.steps(total="select sum(amount) from sales")
        folder.toml(
            '[engines.shop]\ntype = "postgres"\nurl = "${SHOP_URL}"\n[sources.sales]\nengine = "shop"\ntable = "t"'
        )
        expect(page.get_by_role("alert").filter(has_text="shop")).to_be_visible()
        assert "s3cret" not in page.content()
        page.goto("/design")
        expect(page.get_by_text("There is no such view")).to_be_visible()
