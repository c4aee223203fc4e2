name: dbt_dex
version: "0.2.0"
require-dbt-version: [">=1.11.0", "<3.0.0"]

macro-paths: [macros]
# The repository's other folders hold Python, which dbt must not read as part of the package.
model-paths: []
test-paths: []

on-run-start: "{{ dbt_dex.before_run() }}"
on-run-end: "{{ dbt_dex.after_run(results) }}"
