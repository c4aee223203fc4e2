models:
  - name: orders
    columns:
      - name: id
        data_tests: [unique]
