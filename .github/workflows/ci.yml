name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          # The tests take a real SQL Server whenever Docker runs, so this job stops it.
          - name: Checks and tests on the sandbox
            command: sudo systemctl stop docker.socket docker.service && .ci/run
          - name: Tests on SQL Server
            command: docker info && ./run pytest -m "not slow and not platform"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: "17"
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/lakedrift
            ~/.cache/uv
          key: deps-${{ hashFiles('requirements.lock', 'drift/spark/jars.py') }}
      - run: ${{ matrix.command }}
