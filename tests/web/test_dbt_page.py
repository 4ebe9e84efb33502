"""The page of a dbt project."""

from playwright.sync_api import expect

FILES = {
    "dbt_project.yml": "name: shop\nprofile: shop\nflags: {send_anonymous_usage_stats: false}",
    "profiles.yml": "shop: {target: dev, outputs: {dev: {type: duckdb, path: shop.duckdb}}}",
    "seeds/sales.csv": "region,amount\nnorth,10\nsouth,-20\n",
    "models/clean.sql": "from {{ ref('sales') }}",
    "models/totals.sql": "{{ config(materialized='table') }}\n"
    "select region, sum(amount) as amount from {{ ref('clean') }} group by all",
    "tests/no_losses.sql": "{{ config(severity='warn') }}\nfrom {{ ref('totals') }} where amount < 0",
}


def test_a_dbt_project_is_run_and_shows_its_failing_tests_and_plan_but_no_designer(folder, serve, visit):
    for name, text in FILES.items():
        folder.write(name, text)
    page = visit(serve(folder.root))
    page.get_by_role("button", name="Run all").click()
    page.get_by_text("main.totals: no_losses").click()
    expect(page.get_by_role("region", name="Failing checks").locator("td")).to_have_text(["south", "-20"])
    expect(page.get_by_role("region", name="Workflows")).to_contain_text("up to date")
    expect(page.get_by_role("link", name="Designer")).to_have_count(0)
    page.get_by_role("link", name="clean").click()
    page.get_by_role("button", name="totals").click()
    page.locator("aside").get_by_role("link", name="Plan").click()
    expect(page.get_by_role("region", name="Optimized")).to_contain_text("scan sales")
