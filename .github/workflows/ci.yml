name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      CMAP_DIR: ${{ github.workspace }}/specifications/source/connection-monitoring-and-pooling/tests/cmap-format
    defaults:
      run:
        working-directory: berth
    steps:
      - uses: actions/checkout@v4
        with:
          path: berth
          # .ci/check-api compares with the released commits.
          fetch-depth: 0
      # MongoDB's test files have their own licence, so they are not kept here.
      - uses: actions/checkout@v4
        with:
          repository: mongodb/specifications
          ref: 92b3c0b9287bfba1b0ec4084300858d05c654f8c
          path: specifications
          sparse-checkout: source/connection-monitoring-and-pooling/tests/cmap-format
      - uses: actions/setup-go@v5
        with:
          go-version-file: berth/go.mod
          cache-dependency-path: berth/**/go.sum
      # .ci/run installs MongoDB with it.
      - if: runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v2
      - if: runner.os == 'Linux'
        run: .ci/run
      - if: runner.os == 'macOS'
        run: |
          go vet ./...
          for module in go.mod loop/*/go.mod; do
            # These need servers that only .ci/run installs.
            case $module in loop/pgxpool/* | loop/redispool/* | loop/mongopool/*) continue ;; esac
            go test -C "$(dirname "$module")" -p 1 -race ./...
          done
          go run ./bench/fdstress
