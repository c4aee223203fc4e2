"""Input past the limits of docs/inputs.md is refused within a small allowance of memory and CPU."""

import json
import os
import resource
from functools import reduce
from pathlib import Path

import pytest

from dbt_dex import Config, DexError, Edit, FileChange
from dbt_dex.agents.tools import checked
from dbt_dex.base.limits import MAX_DEPTH
from dbt_dex.files.inputs import load_json, load_yaml
from dbt_dex.imports import documents, metabase_files
from dbt_dex.imports.cdm import files as cdm_files
from dbt_dex.plans.payload import read_payload, resolve
from dbt_dex.sql.alignment import align
from dbt_dex.sql.blocks import Outline
from dbt_dex.sql.effects import read_effects
from dbt_dex.sql.keys import stated_keys
from dbt_dex.sql.lineage import trace
from dbt_dex.sql.templates import Template
from dbt_dex.sql.tokens import Unreadable
from dbt_dex.sql.traces import Untraceable
from dbt_dex.testing import PROJECT_FILE, Sandbox
from dbt_dex.yaml.document import Document
from dbt_dex_plugins import seeds
from tests.support.common import only

pytestmark = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux's resource limits")


def capped(work):
    """What `work` returns or raises, as text, in a process with 5 s of CPU and 512 MiB more memory."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            for kind, most in ((resource.RLIMIT_AS, used + 2**29), (resource.RLIMIT_CPU, 5), (resource.RLIMIT_CORE, 0)):
                resource.setrlimit(kind, (most, most))
            try:
                answer = str(work())
            except (DexError, Untraceable, Unreadable) as error:
                answer = str(error)
            except Exception as error:
                answer = f"crashed with {type(error).__name__}"
            os.write(writer, answer[:2000].encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, encoding="utf-8") as pipe:
        answer = pipe.read()
    assert os.waitpid(child, 0)[1] == 0, "it was killed"
    return answer


def nested(opening, middle, closing, times=30_000):
    return opening * times + middle + closing * times


def aliases(first, form, levels):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {form.replace('@', f'*a{n}')}\n" for n in range(levels))


DEEP = "nested too deeply: over 100 levels"
YAML = {
    "flow": (f"a: {nested('[', '', ']')}", DEEP),
    "block": (f"a:\n{'- ' * 200_000}x", DEEP),
    "in itself": ("a: &a {<<: *a}", DEEP),
    "deep by aliases": (aliases("x", "[@]", 2000), DEEP),
    "many aliases": (aliases("x", "[@,@,@,@,@,@,@,@,@]", 30), "aliases that expand"),
    "many merges": (aliases("{k: v}", "{<<: [@,@,@,@,@,@,@,@,@]}", 30), "aliases that expand"),
    "long aliases": (aliases("x" * 100_000, "[@,@,@,@,@,@,@,@,@]", 4), "aliases that expand"),
}


@pytest.fixture
def root(tmp_path):
    Sandbox(tmp_path).write({"dbt_project.yml": PROJECT_FILE})
    return tmp_path


@pytest.mark.parametrize("name", YAML)
def test_yaml(root, name):
    text, said = YAML[name]
    Sandbox(root).write({".dex/config.yml": text})
    assert said in capped(lambda: Config.load(root))
    assert said in capped(lambda: documents.load(root / ".dex/config.yml"))
    for path in ("models/a.yml", "dbt_project.yml", "profiles.yml"):
        assert said in capped(lambda path=path: resolve(root, [Edit(path, text)]))
    assert capped(lambda: bool(Document(text).root)) == "False"


@pytest.mark.parametrize("load", [lambda text: load_yaml(text, "f"), lambda text: load_json(text.encode(), "f", "")])
def test_the_depth_limit_is_exact(load):
    assert load(nested("[", "1", "]", MAX_DEPTH))
    with pytest.raises(DexError, match=DEEP):
        load(nested("[", "1", "]", MAX_DEPTH + 1))


def test_anchors_as_large_projects_use_them_are_within_the_limits():
    columns = json.dumps([{"name": f"c{n}", "description": "Some words. " * 5} for n in range(50)])
    text = f"shared: &c {columns}\nmodels:\n" + "".join(f"- {{name: m{n}, columns: *c}}\n" for n in range(2000))
    assert len(load_yaml(text, "f")["models"]) == 2000


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: " " * (64 * 2**20 + 1), "larger than 64 MiB"),
        (lambda: nested('{"edits":', "1", "}", 1_000_000), DEEP),
        (lambda: json.dumps({"edits": [{}] * 10_001}), "over 10,000 edits"),
        (lambda: json.dumps({"declarations": [1] * 1_000_000}), "over 10,000 declarations"),
    ],
)
def test_payloads(make, said):
    assert said in capped(lambda: read_payload(make().encode()))


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: "é" * (2**23 + 1), "models/a.sql is larger than 16 MiB"),
        (lambda: nested("{% if a %}", "", "{% endif %}"), DEEP),
        (lambda: "{{ " + nested("(", "1", ")") + " }}", DEEP),
    ],
)
def test_models(root, make, said):
    assert said in capped(lambda: resolve(root, [Edit("models/a.sql", make())]))


def test_files_of_any_size_are_read_no_further_than_the_limit(root):
    (root / ".dex").mkdir()
    for name in (".dex/config.yml", "export.json", "CDM.dbml"):
        with (root / name).open("wb") as file:
            file.truncate(2**31)
    (root / "taxonomy.json").write_text("{}")
    assert "config.yml is larger than 16 MiB" in capped(lambda: Config.load(root))
    assert "export.json is larger than 16 MiB" in capped(lambda: metabase_files.read(root / "export.json", None))
    assert "CDM.dbml is larger than 2 MiB" in capped(lambda: cdm_files.read(root, None))


def test_an_agents_arguments():
    arguments = {"edits": reduce(lambda inner, _: [inner], range(2000), [])}
    assert DEEP in capped(lambda: checked({}, arguments))


def test_deep_dbml(root):
    Sandbox(root).write({"taxonomy.json": "{}", "CDM.dbml": f"Table a {{\n b int{nested('(', '1', ')')}\n}}\n"})
    assert "nested too deeply" in capped(lambda: cdm_files.read(root, None))


@pytest.mark.parametrize("sql", ["[[" + "{{a}} " * 50_000, "{{" + " " * 300_000, "[[" * 150_000], ids=range(3))
def test_metabase_sql_that_never_closes_is_read_in_one_pass(sql):
    native = {"query": sql, "template-tags": {"b": {}}}
    body = metabase_files.Transform(name="a", source={"query": {"native": native}}, target={"name": "t"})
    assert capped(lambda: body.native_sql("duckdb") == sql) == "True"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a\n" + "1\n" * 2**20, "larger than 1 MiB"),
        (",".join(map(str, range(100_000))), "over 10,000 columns"),
        ("a\n" + "x" * 200_000, "longer than 131,072 characters"),
    ],
    ids=["bytes", "columns", "value"],
)
def test_seeds(text, said):
    files = [FileChange("seeds/s.csv", "seed_csv", None, text)]
    assert said in capped(lambda: list(seeds.dex_validate_files(files, None, Config())))


SQL = {
    "subqueries": nested("select * from (", "select 1", ") t", 10_000),
    "types": f"select cast(a as {nested('array<', 'int', '>', 10_000)})",
    "joins": "select 1 from a " + "join b " * 20_000,
    "froms": "select " + "from " * 30_000 + "a",
    "cases": f"select {nested('case when a then ', '1', ' end', 5000)}",
    "backtracking calls": f"select {nested('date(', 'a', ')', 60)}",
    "backtracking joins": "select 1 from a " + "join b " * 60,
    "a fault of sqlglot's": "select a -> -> b",
    "explains": "explain " * 2000 + "select 1",
}


@pytest.mark.parametrize("name", SQL)
def test_sql_that_defeats_sqlglot_is_only_untraced(name):
    def read():
        assert not read_effects(SQL[name], "duckdb").writes and stated_keys(SQL[name], "duckdb", ["a"]) == {}
        trace(SQL[name], "duckdb", lambda name: None)
        return "traced"

    assert capped(read).startswith(("its SQL is nested too deeply", "sqlglot cannot read", "it is not a select"))


def test_an_outline_gives_up_on_deep_sql():
    assert capped(lambda: Outline(SQL["subqueries"], "duckdb")) == "it is nested too deeply"


def test_a_template_of_thousands_of_tags_still_maps_its_words():
    source = "select " + "{{ a }}, " * 3000 + "last from t"
    output = source.replace("{{ a }}", "1")
    at = output.index("from")
    assert capped(lambda: source[slice(*align(Template(source), output).literal((at, at + 4)))]) == "from"


def test_models_that_defeat_sqlglot_are_planned_and_built(shop):
    models = {
        "models/calls.sql": f"select {nested('date(', 'ordered_at', ')', 40)} as d from {{{{ ref('stg_orders') }}}}",
        "models/brackets.sql": f"select {nested('(', 'amount', ')', 300)} as a from {{{{ ref('stg_orders') }}}}",
        "models/sum.sql": f"select {' + '.join(['amount'] * 400)} as a from {{{{ ref('stg_orders') }}}}",
        "models/subqueries.sql": nested("select * from (", "select 1 as a", ") t", 260),
    }
    project = shop()
    assert project.plan(models).ok and project.dex.apply().ok
    assert project.dex.build("--quiet").ok
    assert project.sql("select count(*) from dbt_dev.calls, dbt_dev.subqueries") == [(3,)]
    assert project.plan({path: f"{sql} where false" for path, sql in models.items() if "calls" not in path}).ok


def test_jinja_and_queries_past_the_limits_through_the_commands(shop, cli):
    project = shop()
    for text in ("{{ a" + " or a" * 3000 + " }}", nested("{% for a in b %}", "1", "{% endfor %}", 30)):
        finding = only(project.plan({"models/deep.sql": f"select {text}"}), "parse_failed")
        assert finding.path == "models/deep.sql" and "nested too deeply" in finding.message
    assert "larger than 100 KiB" in cli(project, "explore", "query", "select 1" + " " * 2**17 + "+ 1")[1]
    code, said = cli(project, "explore", "query", nested("select * from (", "select 1", ") t", 2000))
    assert code == 1 and "nested too deeply" in said
