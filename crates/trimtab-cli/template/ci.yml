name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      # If Cargo.toml takes trimtab from a path, change that to a git URL first.
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      # The tests install their control plane with it.
      - uses: mamba-org/setup-micromamba@v2
      - run: cargo fmt --check
      - run: cargo clippy --locked --all-targets -- -Dwarnings
      # Without this file, the upgrade test would only record.
      - run: test -f upgrade.jsonl
      - run: cargo test --locked
      # Give --image the value that the chart was written with.
      - if: hashFiles('chart/Chart.yaml') != ''
        run: cargo run -- manifests --helm chart --image sites:0.1.0 --check
