models:
  - name: events
    columns:
      - name: id
        data_tests: [unique]
