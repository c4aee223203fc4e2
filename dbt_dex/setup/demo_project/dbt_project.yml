name: bike_shop
version: "1.0"
profile: bike_shop

flags:
  send_anonymous_usage_stats: false

models:
  bike_shop:
    staging:
      +materialized: view
    marts:
      +materialized: table
