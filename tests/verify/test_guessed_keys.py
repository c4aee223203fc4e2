"""A model with no declared key is checked on the column that is named after its rows."""

SINGULARS = {"boxes": "box", "batches": "batch", "people": "person", "warehouses": "warehouse", "bonuses": "bonus"}
SINGULARS |= {"tranches": "tranche", "censuses": "census", "wikis": "wiki", "analyses": "analysis", "skus": "sku"}
SINGULARS |= {"heroes": "hero", "series": "series", "status": "status"}


def test_the_grain_check_finds_the_key_of_any_plural(dex_project):
    project = dex_project(
        {f"models/{name}.sql": f"select 1 as {one}_id from range(2)" for name, one in SINGULARS.items()}
    )
    findings = project.dex.build("--quiet").findings
    broken = {finding.node: finding.column for finding in findings if finding.code == "grain_broken"}
    assert broken == {f"model.sandbox.{name}": f"{one}_id" for name, one in SINGULARS.items()}


def test_it_takes_no_other_word_for_the_singular(dex_project):
    others = {"planes": "plan", "news": "new", "notes": "not"}
    project = dex_project(
        {f"models/{name}.sql": f"select 1 as {other}_id from range(2)" for name, other in others.items()}
    )
    report = project.dex.build("--quiet")
    assert report.ok and not report.findings
