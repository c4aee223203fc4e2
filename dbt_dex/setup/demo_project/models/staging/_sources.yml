version: 2

sources:
  - name: shop
    schema: raw
    tables:
      - name: customers
      - name: orders
      - name: payments
