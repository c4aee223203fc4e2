from pathlib import Path

PLUGIN = Path(__file__).with_name("require_description.py")


def test_a_mart_needs_a_description(dex_project):
    project = dex_project({}, plugins=[PLUGIN])
    mart = {"models/marts/orders.sql": "select 1 as id"}

    assert [finding.code for finding in project.plan(mart).findings] == ["description_missing"]

    described = {"models/marts/orders.yml": "models: [{name: orders, description: One row per order.}]"}
    assert project.plan(mart | described).findings == []
