"""The views of a small project that has run, on one server."""

import http.client
import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

import forerun as fr

MARKUP = "<img src=x onerror=alert(1)>"
FILES = {
    "data/orders.csv": "id,shop,amount\n1,1,10\n2,2,-20\n3,1,5\n4,3,7\n",
    "data/shops.csv": f"shop,name,region\n1,{MARKUP},north\n2,Books,north\n3,Cycles,south\n",
    "steps/placed.sql": f"-- {MARKUP}\nselect * from orders left join shops using (shop)",
    "steps/northern.sql": "from placed where region = 'north' and name <> $api_token",
    "steps/revenue.sql": 'select name, sum(amount) as "<b>net</b>" from northern group by name order by name',
    "steps/regions.sql": "select region, count(*) as shops from shops group by region",
    "forerun.toml": f"""
[params]
api_token = "s3cret"

[steps.revenue]
meta = {{ password = "s3cret2", owner = "finance", note = "{MARKUP}" }}
checks = [{{ holds = '"<b>net</b>" > 0', on_fail = "warn" }}]

[workflows.main]
outputs = ["revenue"]
schedule = "0 2 1 1 *"
deadline = "4h"

[workflows.other]
outputs = ["regions"]
""",
}
SOCKET = "/_nicegui_ws/socket.io/?EIO=4&transport=websocket"
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory, serve_for_module):
    root = tmp_path_factory.mktemp("views") / "shop"
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    fr.Project(root).run(workflow="main")
    return serve_for_module(root)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def cells(place):
    return place.locator("tbody td")


def status(server, path, **headers):
    with closing(http.client.HTTPConnection(server.address.removeprefix("http://"), timeout=30)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def test_every_request_and_socket_wants_the_token_and_the_servers_own_name(shop, visit):
    script = visit(shop).locator("script[src]").first.get_attribute("src")
    signed = {"Authorization": f"Bearer {shop.token}"}
    for path in ("/", "/plan", "/metrics", script, SOCKET.replace("websocket", "polling")):
        assert status(shop, path) == status(shop, path, Authorization="Bearer other") == 401
        assert status(shop, path, **signed) == 200
        assert status(shop, path, Host="elsewhere.test", **signed) == 403
        assert status(shop, path, Origin="http://elsewhere.test", **signed) == 403
    assert status(shop, SOCKET, **UPGRADE, **signed) == 101
    assert status(shop, SOCKET, **UPGRADE) == 403
    assert status(shop, SOCKET, **UPGRADE, **signed, Origin="http://127.0.0.1:1") == 403


def test_the_overview_tells_what_is_stale_and_shows_the_rows_that_fail_a_check(shop, visit):
    page = visit(shop)
    assert shop.token not in page.url
    rows = region(page, "Workflows").get_by_role("row")
    expect(rows.nth(1)).to_contain_text(re.compile(r"main\s*up to date.*06:00, in .*(4 h|3 h 59 min)"))
    expect(rows.nth(2)).to_contain_text(re.compile(r"other\s*never run.*by hand"))
    expect(cells(region(page, "Outputs"))).to_contain_text(["regions", "other", "stale", "never built", "revenue"])
    page.get_by_text('main.revenue: "<b>net</b>" > 0').click()
    expect(cells(region(page, "Failing checks"))).to_have_text(["Books", "-20"])
    page.get_by_role("link", name="regions").click()
    expect(page.locator("aside")).to_contain_text("never built")


def test_a_step_shows_its_code_rows_metadata_and_lineage_as_text(shop, visit):
    page = visit(shop, "/graph")
    side = page.locator("aside")
    card = page.locator(".graph text", has_text="placed")
    before = card.bounding_box()
    page.mouse.move(700, 200)
    page.mouse.down()
    page.mouse.move(700, 300)
    page.mouse.up()
    page.wait_for_timeout(100)
    box = card.bounding_box()
    assert box["y"] == pytest.approx(before["y"] + 100, abs=2)
    page.mouse.click(box["x"] + 5, box["y"] + 5)
    expect(side.locator("pre")).to_have_text(FILES["steps/placed.sql"])
    page.keyboard.press("/")
    page.keyboard.type("rev")
    page.keyboard.press("Enter")
    expect(side.get_by_role("heading")).to_have_text("revenue")
    side.get_by_role("tab", name="Rows").click()
    expect(cells(side)).to_have_text([MARKUP, "15", "Books", "-20"])
    side.get_by_role("tab", name="Metadata").click()
    expect(side).to_contain_text(re.compile(f"owner\\s*finance.*note\\s*{re.escape(MARKUP)}"))
    expect(side).not_to_contain_text("s3cret")
    side.get_by_role("tab", name="Columns").click()
    side.get_by_text("<b>net</b>").click()
    lineage = re.compile(r"comes from:\s+northern.amount\s+placed.amount\s+orders.amount")
    expect(side.locator("pre")).to_have_text(lineage)
    expect(page.locator(".view :is(img, b)")).to_have_count(0)

    page.reload()
    expect(side.locator("pre")).to_have_text(lineage)
    page.get_by_role("application").press("ArrowLeft")
    expect(side.get_by_role("heading")).to_have_text("northern")
    page.get_by_role("checkbox").click()
    expect(page.locator(".graph text", has_text="regions")).to_have_count(0)
    page.keyboard.press("Escape")
    expect(side).to_be_hidden()


def test_a_plan_is_stepped_through_and_measured(shop, visit):
    page = visit(shop, "/plan?output=revenue")
    expect(region(page, "As written")).to_contain_text("left join")
    expect(region(page, "Optimized")).to_contain_text("main.revenue")
    expect(region(page, "Optimized")).not_to_contain_text("left join")
    expect(region(page, "Optimized")).to_contain_text("***")
    assert "s3cret" not in page.content()
    page.keyboard.press("]")
    expect(page).to_have_url(re.compile("rewrite=1"))
    page.get_by_role("button", name="outer join to inner").click()
    expect(page.locator(".caption")).to_contain_text("Drop the padding of an outer join")
    expect(region(page, "Before")).to_contain_text(re.compile(r"[1-3] replaced.*left join"))
    expect(region(page, "After")).to_contain_text(re.compile(r"[1-3] new.*joinshop = shop"))
    expect(region(page, "After")).not_to_contain_text("left join")
    page.get_by_role("button", name="Measure").click()
    built = region(page, "Fragments").get_by_role("row").filter(has_text="main.revenue")
    expect(built.locator("td").nth(4)).to_have_text("2")
    built.get_by_role("button").click()
    expect(page.locator("pre")).to_contain_text("ORDER BY")
    assert "s3cret" not in page.content()
    page.get_by_role("tab", name="Sharing and engines").click()
    expect(region(page, "Engines")).to_contain_text("duckdb")
    page.goto("/plan?tab=strategies")
    expect(cells(region(page, "The next run"))).to_contain_text(["other.regions", "full"])


def test_keys_lead_through_the_schedule_and_the_history_and_the_theme_is_kept(shop, visit):
    page = visit(shop, "/history?run=1", color_scheme="light")
    expect(page.get_by_label("Gantt chart")).to_contain_text("main.revenue")
    expect(cells(region(page, "Run 1"))).to_have_text(["main.revenue", "full", "never built", "2"])
    page.keyboard.press("4")
    expect(page.get_by_label("Timeline of the day")).to_contain_text("main")
    expect(region(page, "Events")).to_contain_text("published")
    page.keyboard.press("[")
    expect(page).to_have_url(re.compile(r"/schedule\?day=\d{4}"))
    expect(region(page, "Events")).to_have_count(0)
    page.keyboard.press("t")
    page.goto("/history?run=99&page=x&last=-1")
    expect(page.get_by_text("The history has no run 99")).to_be_visible()
    expect(page.locator("body")).to_have_css("color-scheme", "dark")
    page.goto("/nowhere")
    page.get_by_role("link", name="Go to the overview").click()
    expect(region(page, "Workflows")).to_be_visible()
