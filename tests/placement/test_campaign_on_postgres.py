"""examples/campaign, with its tables in PostgreSQL."""

import pytest
from postgres_shop import shop  # noqa: F401

import forerun as fr
from examples.campaign.generate import generate
from examples.campaign.into_postgres import into_postgres

pytestmark = pytest.mark.server


def test_only_the_tweets_of_a_campaign_leave_the_server(shop, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("SHOP_URL", shop.url)
    generate(tmp_path / "data", 60_000)
    into_postgres(tmp_path / "data", tmp_path / "project")
    project = fr.Project(tmp_path / "project")
    assert max(node.rows for node in project.explain().after.nodes if node.operator == "move") < 20_000
    report = project.run()
    assert (report.fallbacks, project.verify().ok) == ([], True)
    assert shop.sql("SELECT count(*) FROM mart.campaign_report") == [str(report.outputs[0].rows)]
