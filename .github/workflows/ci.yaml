# This workflow passes actionlint, but it has not run on GitHub.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    # The tests take about 40 minutes. A new runner must also fetch and build the test clusters.
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # The script needs root to boot real clusters, and installs the packages that it lacks.
      - name: Run lint, types and the tests
        run: sudo .ci/run
