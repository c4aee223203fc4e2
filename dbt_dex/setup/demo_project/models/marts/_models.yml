version: 2

models:
  - name: orders
    description: One row per order, with what was paid for it.
    columns:
      - name: order_id
        data_tests: [unique, not_null]
      - name: amount
        description: In euros, before any discount.

  - name: customers
    description: One row per customer, including those who never ordered.
    columns:
      - name: customer_id
        data_tests: [unique, not_null]
