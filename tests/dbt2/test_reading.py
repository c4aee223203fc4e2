"""What needs no dbt 2: finding it, reading Jinja beforehand, and masking what it prints."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbt_dex.base.errors import DexError
from dbt_dex.base.nodes import Macro
from dbt_dex.engine.drivers.program.console import mask_in_files, masked
from dbt_dex.engine.drivers.program.reading import Reader
from dbt_dex.settings.config import Config
from dbt_dex.settings.dbt_program import find_dbt_2
from tests.support.common import BIN


def program(folder, says):
    folder.mkdir()
    (folder / "dbt").write_text(f"#!/bin/sh\necho '{says}'\n")
    (folder / "dbt").chmod(0o755)
    return folder / "dbt"


def test_it_is_found_on_the_path_or_by_a_setting(tmp_path, monkeypatch):
    newer, older = program(tmp_path / "new", "dbt 2.1.0"), program(tmp_path / "old", "dbt Cloud CLI - 0.40.1")
    monkeypatch.delenv("DBT_DEX_DBT")
    for first, found in ((newer.parent, "2.1.0"), (older.parent, None), (BIN, None)):
        monkeypatch.setenv("PATH", f"{first}{os.pathsep}{newer.parent}")
        assert getattr(find_dbt_2(Config()), "version", None) == found
    assert find_dbt_2(Config(dbt=str(newer))).path == newer
    for name, cause in ((older, "is not dbt 2"), (tmp_path / "none", "no such program")):
        with pytest.raises(DexError, match=cause):
            find_dbt_2(Config(dbt=str(name)))
    monkeypatch.setenv("DBT_DEX_DBT", "library")
    assert find_dbt_2(Config(dbt=str(newer))) is None


WRAPPERS = [
    lambda code, _: f"{{% if execute %}}{code}{{% endif %}}",
    lambda code, _: f"{{% if false %}}{{% else %}}{code}{{% endif %}}",
    lambda code, _: f"{{% for n in range(2) %}}{code}{{% endfor %}}",
    lambda code, _: f"{{% set text %}}{code}{{% endset %}}{{{{ text }}}}",
    lambda code, _: f"-- A note.\n{code} /* delete from b */",
    lambda code, define: f"{{{{ {define(code)}() }}}}",
    lambda code, define: f"{{{{ own.{define(code)}() }}}}",
    lambda code, define: f"{{% set handed = {define(code)} %}}{{{{ handed() }}}}",
    lambda code, define: f"{{{{ adapter.dispatch('{define(code, 'default__')}')() }}}}",
]
WRITES = ["DELETE\nfrom a", "{{ 'drop table a' }}", "select 1; vacuum", "truncate{{ a }}", "select * into a from b"]
READS = ["select 'a' as update_time", "select 1 -- drop table a", "{{ log('drop table a') }}", "select a.set from a"]


@given(st.sampled_from(WRITES + READS), st.lists(st.sampled_from(WRAPPERS), max_size=4))
def test_a_write_is_seen_however_deep_it_lies(core, wrappers):
    macros, code = {}, core

    def define(body, prefix=""):
        name = f"m{len(macros)}"
        text = f"{{% macro {prefix}{name}() %}}{body}{{% endmacro %}}"
        macros[f"macro.own.{prefix}{name}"] = Macro(prefix + name, "own", "macros/m.sql", text, [])
        return name

    for wrap in wrappers:
        code = wrap(code, define)
    assert Reader(macros, set(macros), {}, lambda _: False).may_write(code) == (core in WRITES)


def hide(text, _may_quote_rows):
    return text.replace("Ada\n  Lovelace", "*").replace("Ada", "*")


PLAIN_LINES = st.lists(st.sampled_from(["Succeeded model a\n", "\n", "{not json\n", '{"a": 1}\n', "=== Summary ===\n"]))
ERRORS = st.sampled_from(
    [
        "[error] [DbDriverFailed]: Database Error\n  bad value Ada\n  Lovelace\n",
        "\x1b[31m[error]\x1b[0m: bad value \x1b[1mAda\x1b[0m\n",
        "08:00:00 error: bad value Ada\n",
        json.dumps({"info": {"msg": "[error] bad value Ada\n  Lovelace"}}) + "\n",
    ]
)


@given(PLAIN_LINES, ERRORS, PLAIN_LINES)
def test_only_errors_are_masked_and_nothing_is_lost(before, error, after):
    shown = "".join(masked([*before, *error.splitlines(keepends=True), *after], hide))
    assert shown.startswith("".join(before)) and shown.endswith("".join(after)) and "bad value *" in shown
    assert "Ada" not in shown and "Lovelace" not in shown


@given(st.text(st.sampled_from('a"\\é \t/'), max_size=6))
def test_results_stay_json_when_they_are_masked(tmp_path_factory, noise):
    file, error = tmp_path_factory.getbasetemp() / "results.json", f'Error\n  bad value "Ada{noise}"'
    file.write_text(json.dumps({"message": error}, ensure_ascii=False), encoding="utf-8")
    mask_in_files([file, file.with_name("absent")], [(error, 'Error\n  bad value "*"')], "")
    assert json.loads(file.read_bytes()) == {"message": 'Error\n  bad value "*"'}
