"""What the guard's tests share."""

import json

from tests.support.common import codes

OPERATION = {
    "macros/run.sql": (
        "{% macro run(sql) %}{% for each in ([sql] if sql is string else sql) %}{% do run_query(each) %}{% endfor %}"
        "{% if target.type == 'postgres' %}{% do run_query('commit') %}{% endif %}{% endmacro %}"
    )
}
BARE_SCHEMAS = {
    "macros/naming.sql": "{% macro generate_schema_name(name, node) %}{{ name or target.schema }}{% endmacro %}"
}


def operate(project, *statements):
    """Each statement is a message of its own."""
    return project.dex.dbt("run-operation", "run", "--args", json.dumps({"sql": statements}), "--quiet")


def refusals(report):
    assert report.exit_code == bool(codes(report, "error")), (report.findings, report.errors)
    return sorted(set(codes(report, "error")))
