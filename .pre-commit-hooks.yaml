# `system`, since it needs the dbt, the adapter and the profile that the project itself uses.
- id: dbt-dex-review
  name: dbt-dex review
  description: Checks that the staged change to a dbt project will build, with queries that scan nothing.
  entry: dbt-dex review --no-verify
  language: system
  pass_filenames: false
  always_run: true # pre-commit does not count a deleted file as a change
  stages: [pre-commit]
  minimum_pre_commit_version: 3.2.0
