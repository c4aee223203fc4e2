name: dbt
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: dbt-${{ github.ref }}
  cancel-in-progress: true

jobs:
  review:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install dbt-postgres
      - uses: OWNER/dbt-dex@REVISION
        id: dex
        with:
          target: ci
          confirm: ${{ contains(github.event.pull_request.labels.*.name, 'confirmed') }}
        env:
          DBT_ENV_SECRET_PASSWORD: ${{ secrets.WAREHOUSE_PASSWORD }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: dbt-dex
          path: ${{ steps.dex.outputs.report-dir }}
