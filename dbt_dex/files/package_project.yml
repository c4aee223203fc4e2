name: dbt_dex
version: "0.2.0"
require-dbt-version: [">=1.11.0", "<3.0.0"]

macro-paths: [macros]
# The repository's other folders hold Python, which dbt must not read as part of the package.
# dbt 2 takes an empty list for its default, so this names a folder that does not exist.
model-paths: []
test-paths: [no_tests]

on-run-start: "{{ dbt_dex.before_run() }}"
on-run-end: "{{ dbt_dex.after_run(results) }}"
