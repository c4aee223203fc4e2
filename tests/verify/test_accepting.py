"""Accepted findings stay quiet until they get clearly worse."""

import json

import pytest

from dbt_dex import DexError, Finding
from dbt_dex.files.state import GITIGNORE
from dbt_dex.settings.allowance import Allowance
from dbt_dex.verify import accepted
from tests.support.common import codes, only

DATA = """
create schema raw;
create table raw.orders as select i as id, i % 10 as customer_id, 'cancelled' as status from range(100) t(i);
create table raw.customers as select i as id from range(9) t(i);
"""
ORDERS = "{{ source('raw', 'orders') }}"
FILES = {
    "models/raw.yml": "sources: [{name: raw, tables: [{name: orders}, {name: customers}]}]",
    "models/drops.sql": f"select o.id from {ORDERS} o join {{{{ source('raw', 'customers') }}}} c on c.id = o.customer_id",
    "models/misspelt.sql": f"select id from {ORDERS} where status <> 'canceled'",
    ".dex/.gitignore": GITIGNORE.replace("!accepted.json\n", ""),
}
ENTRY = {"node": "model.a.b", "code": "row_loss", "subject": "s", "severity": "warning", "affected": 10, "out_of": 100}


def test_a_team_accepts_what_is_there_and_hears_of_what_is_new_or_worse(dex_project, cli, monkeypatch):
    project = dex_project(FILES, sql=DATA)
    assert sorted(codes(project.dex.build("--quiet"))) == ["filter_matches_nothing", "row_loss"]
    with monkeypatch.context() as agent:
        agent.setenv(*Allowance().environment().popitem())
        assert codes(project.dex.verify(accept=True)) == ["needs_person"]
    assert not (project.root / accepted.PATH).exists()

    code, output = cli(project, "maintain", "verify", "--accept")
    stored = project.read(accepted.PATH)
    assert code == 0 and "Accepted 2 findings" in output and "cancelled" not in stored
    assert project.read(".dex/.gitignore") == GITIGNORE

    project.sql("insert into raw.orders select id + 100, customer_id, status from raw.orders")
    built = project.dex.build("--quiet")
    assert not codes(built, "warning") and "2 findings that the team has accepted" in built.warnings[0]
    # Neither a table that grows nor checks that did not run change the file.
    assert project.dex.verify("drops", accept=True).ok and project.read(accepted.PATH) == stored
    assert (
        cli(project, "maintain", "verify", "--accept", "--no-verify")[0] == 0 and project.read(accepted.PATH) == stored
    )

    project.sql("delete from raw.customers where id = 0; update raw.orders set status = 'paid'")
    assert "When this was accepted, it affected 10 of 100." in only(project.dex.verify(), "row_loss").message
    assert project.dex.verify(accept=True).data["acceptance"]["dropped"] == 1
    assert [entry["affected"] for entry in json.loads(project.read(accepted.PATH))["findings"]] == [40]
    assert codes(project.dex.verify(show_accepted=True)) == ["row_loss"]


@pytest.mark.parametrize(
    ("severity", "data", "is_quiet"),
    [
        ("warning", {"affected": 11}, True),
        ("warning", {"affected": 10, "out_of": 20}, True),
        ("warning", {"affected": 13}, False),
        ("warning", {"subject": "another join"}, False),
        ("warning", {"effects": [{"node": "model.a.c", "kind": "null_column", "name": "tier"}]}, False),
        ("error", {"first_model": "model.a.b"}, False),
    ],
)
def test_what_counts_as_new_or_clearly_worse(severity, data, is_quiet):
    known = accepted.parse(json.dumps({"format": 1, "findings": [ENTRY]}).encode())
    finding = Finding("row_loss", severity, "Lost.", node=ENTRY["node"], data=ENTRY | data)
    assert bool(accepted.sift([finding], known)[1]) == is_quiet


def test_failures_and_checks_that_did_not_run_cannot_be_accepted():
    kinds = [("unknown_column", "error"), ("unchecked", "warning"), ("relation_missing", "warning"), ("own", "warning")]
    findings = [Finding(code, severity, "It holds 'a value'.", node="model.a.b") for code, severity in kinds]
    ((_, code, subject),) = accepted.renewed({}, findings, ())
    assert code == "own" and "value" not in subject


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_means_the_same(encoding):
    text = json.dumps({"format": 1, "findings": [ENTRY]}, indent=1)
    assert accepted.parse(text.replace("\n", "\r\n").encode(encoding)) == accepted.parse(text.encode()) != {}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("<<<<<<< HEAD\n{}", "take either side"),
        ('{"format": 2}', "newer dbt-dex"),
        (json.dumps({"format": 1, "findings": [ENTRY | {"affected": "10"}]}), "not a list of accepted findings"),
    ],
)
def test_a_bad_file_is_a_clear_error(text, complaint):
    with pytest.raises(DexError, match=complaint):
        accepted.parse(text.encode())
