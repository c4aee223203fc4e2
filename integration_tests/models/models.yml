version: 2

models:
  - name: paid_lines
    data_tests:
      - dbt_dex.grain:
          arguments: {columns: [order_id, line]}
      - dbt_dex.no_fanout:
          arguments: {parent: ref('order_lines'), key: [order_id, line]}
      - dbt_dex.parent_population:
          arguments: {parent: ref('order_lines'), key: [order_id, line], parent_where: "status = 'paid'"}
      - dbt_dex.join_coverage:
          arguments: {to: ref('customers'), key: customer_id}
    columns:
      - name: quantity
        data_tests: [dbt_dex.not_all_null]
      - name: discount
        data_tests:
          - dbt_dex.unit_range:
              arguments: {unit: fraction}
      - name: status
        data_tests:
          - dbt_dex.population_filter:
              arguments: {excludes: [cancelled]}
