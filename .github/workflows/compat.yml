name: Compatibility

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  compat:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      TRIMTAB_KUBERNETES_VERSION: 1.34.3
    steps:
      - uses: actions/checkout@v4
        with:
          # The release is built from the history.
          fetch-depth: 0
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - run: cargo xtask compat
