name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      TRIMTAB_KUBERNETES_VERSION: 1.34.3
      # The nightly run tries a new seed.
      TRIMTAB_SEED: ${{ github.event_name == 'schedule' && github.run_id || '' }}
    steps:
      - uses: actions/checkout@v4
      # The workspace's `rust-version`, which also keeps new lints from breaking old commits.
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: ~/.cache/trimtab
          key: kubernetes-${{ runner.os }}-${{ runner.arch }}-${{ env.TRIMTAB_KUBERNETES_VERSION }}
      - run: .ci/run
