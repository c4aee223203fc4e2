"""The table of days that dbt requires beside any semantic model."""

from dbt_dex.base.edits import FileChange

LEGACY_NAME = "metricflow_time_spine"
"""dbt takes a model of this name for a time spine without being told."""

_SQL = """\
{{ config(materialized='table') }}

with days as (
    {{ dbt.date_spine('day', "cast('2000-01-01' as date)", "cast('2040-01-01' as date)") }}
)

select cast(date_day as date) as date_day
from days
"""
_YAML = f"""\
models:
  - name: {LEGACY_NAME}
    description: One row for each day. Cumulative and offset metrics join to it.
    time_spine:
      standard_granularity_column: date_day
    columns:
      - name: date_day
        granularity: day
"""


def time_spine_files(folder: str) -> list[FileChange]:
    return [
        FileChange(f"{folder}/{LEGACY_NAME}.sql", "model_sql", None, _SQL),
        FileChange(f"{folder}/{LEGACY_NAME}.yml", "schema_yml", None, _YAML),
    ]
