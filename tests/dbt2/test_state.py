"""`--state` with a manifest that dbt 2 wrote."""

import pytest

from tests.support.branches import branch, commit, ran, start
from tests.support.common import assert_clean

FILES = {
    "seeds/rates.csv": "rate\r\n1\r\n",
    "models/named.sql": "\nselect\n    'a b' as name,\r\n    rate\nfrom {{ ref('rates') }}\n",
    "models/report.sql": "select name from {{ ref('named') }}, {{ ref('rates') }}\n",
}


@pytest.mark.parametrize(
    ("undeployed", "deferred"),
    [
        ({}, ["model.sandbox.named", "seed.sandbox.rates"]),
        # dbt 2's checksum is the same for this.
        ({"models/named.sql": FILES["models/named.sql"].replace("a b", "a  b")}, ["seed.sandbox.rates"]),
        ({"seeds/rates.csv": "rate\n2\n"}, ["model.sandbox.named"]),
    ],
)
def test_production_supplies_what_it_built_from_the_same_code(dex_project, dbt_2, undeployed, deferred):
    project = start(dex_project(FILES))
    built = dbt_2(project, "build", "--target", "prod", "--target-path", "target/prod")
    assert built.success, built.printed
    commit(project, undeployed)
    branch(project, {"models/report.sql": FILES["models/report.sql"].replace("name ", "name, 1 as one ")})
    report = project.dex.ci(base="main", state=project.root / "target/prod")
    assert_clean(report)
    assert report.data["deferred"] == deferred and "report" in ran(report)
