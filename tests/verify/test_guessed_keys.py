"""A model with no declared key is checked on the column that is named after its rows."""

SINGULARS = {"boxes": "box", "batches": "batch", "people": "person", "warehouses": "warehouse", "bonuses": "bonus"}


def test_the_grain_check_finds_the_key_of_any_plural(dex_project):
    project = dex_project(
        {f"models/{name}.sql": f"select 1 as {one}_id from range(2)" for name, one in SINGULARS.items()}
    )
    findings = project.dex.build("--quiet").findings
    broken = {finding.node: finding.column for finding in findings if finding.code == "grain_broken"}
    assert broken == {f"model.sandbox.{name}": f"{one}_id" for name, one in SINGULARS.items()}
