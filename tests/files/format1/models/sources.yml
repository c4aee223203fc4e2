sources:
  - name: shop
    schema: raw
    tables:
      - name: orders
