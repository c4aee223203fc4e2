version: 2

macros:
  - name: test_grain
    description: >-
      Fails for each combination of the columns that stands on more than one row.
    arguments:
      - {name: model, type: relation, description: 'The tested model, which dbt passes.'}
      - {name: columns, type: 'list[column]', description: The columns that together identify a row.}

  - name: test_no_fanout
    description: >-
      Fails for each key that has more rows in the model than in its parent.
    arguments:
      - {name: model, type: relation, description: 'The tested model, which dbt passes.'}
      - {name: parent, type: relation, description: The relation that drives the model.}
      - {name: key, type: any, description: 'A column, a list of columns, or a mapping from this model''s columns to the other''s.'}

  - name: test_parent_population
    description: >-
      Fails for each key of the parent that the model has lost.
    arguments:
      - {name: model, type: relation, description: 'The tested model, which dbt passes.'}
      - {name: parent, type: relation, description: The relation whose every row belongs in the model.}
      - {name: key, type: any, description: 'A column, a list of columns, or a mapping from this model''s columns to the other''s.'}
      - {name: parent_where, type: 'optional[string]', description: A condition for the parent's rows that count.}

  - name: test_join_coverage
    description: >-
      Fails when too small a share of the rows with a key find it in the other relation. No such rows is a pass.
    arguments:
      - {name: model, type: relation, description: 'The tested model, which dbt passes.'}
      - {name: to, type: relation, description: The relation that is joined to.}
      - {name: key, type: any, description: 'A column, a list of columns, or a mapping from this model''s columns to the other''s.'}
      - {name: at_least, type: float, description: The share that must match. The default is 1.}

  - name: test_not_all_null
    description: >-
      Fails when the model has rows and the column is null in all of them.
    arguments:
      - {name: model, type: relation, description: 'The tested model, which dbt passes.'}
      - {name: column_name, type: column, description: 'The tested column, which dbt passes.'}

  - name: test_unit_range
    description: >-
      Fails for each value that its unit rules out.
    arguments:
      - {name: model, type: relation, description: 'The tested model, which dbt passes.'}
      - {name: column_name, type: column, description: 'The tested column, which dbt passes.'}
      - {name: unit, type: string, description: '`fraction` (0 to 1), `percent` (0 to 100) or `count` (a whole number from 0).'}

  - name: test_population_filter
    description: >-
      Fails for each row that the model's filter should have removed. List `null` to speak of nulls.
    arguments:
      - {name: model, type: relation, description: 'The tested model, which dbt passes.'}
      - {name: column_name, type: column, description: 'The tested column, which dbt passes.'}
      - {name: includes, type: 'optional[list[any]]', description: The only values that may appear.}
      - {name: excludes, type: 'optional[list[any]]', description: Values that may not appear.}

  - name: unpivot_json_object
    description: >-
      A complete select with one row for each top-level key of a JSON object. The key is text and the value is the warehouse's own JSON type. Null gives no rows.
    arguments:
      - {name: relation, type: relation, description: What to read.}
      - {name: json_column, type: string, description: 'The column or expression. Text needs parsing first, except on DuckDB, Postgres and ClickHouse.'}
      - {name: passthrough, type: 'list[column]', description: Columns to repeat on each row.}
      - {name: key_alias, type: string, description: The key's name. The default is `key`.}
      - {name: value_alias, type: string, description: The value's name. The default is `value`.}

  - name: generate_schema_name
    description: >-
      Builds `+schema: marts` in `marts_<target name>`. dbt takes this macro only from the root project, so copy it with `dbt-dex transform macro generate_schema_name`.
    arguments:
      - {name: custom_schema_name, type: 'optional[string]', description: The node's `schema` config.}
      - {name: node, type: any, description: The node.}

  - name: before_run
    description: >-
      The package's `on-run-start` hook. Stops a dev build on production or into a protected schema, or with a cap that cannot be enforced.

  - name: after_run
    description: >-
      The package's `on-run-end` hook. Prints what the run spent.
    arguments:
      - {name: results, type: 'list[any]', description: dbt's results.}

  - name: guard_connection
    description: >-
      The stronger guard, for `query-comment`. It also covers clone and run-operation, and stops before any schema is made. Renders as nothing.
    arguments:
      - {name: node, type: any, description: The `node` of the query comment.}

  - name: default_comment
    description: >-
      dbt's usual query comment, for a project whose `query-comment` holds only the guard.
    arguments:
      - {name: node, type: any, description: The `node` of the query comment.}
      - {name: connection_name, type: 'optional[string]', description: The `connection_name` of the query comment.}

  - name: capped_statement
    description: >-
      Runs a statement under the caps. The root project's `statement` macro hands over to it.
    arguments:
      - {name: body, type: any, description: The `caller` of `statement`.}
      - {name: name, type: 'optional[string]', description: As for `statement`.}
      - {name: fetch_result, type: bool, description: As for `statement`.}
      - {name: auto_begin, type: bool, description: As for `statement`.}
      - {name: language, type: string, description: As for `statement`.}
