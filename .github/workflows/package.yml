name: Packages

on:
  push:
    branches: [main]
  # Users resolve their own versions, so a release of a dependency can break them without a commit.
  schedule:
    - cron: "43 3 * * 1"
  workflow_call:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  package-check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      TRIMTAB_KUBERNETES_VERSION: 1.34.3
    steps:
      - uses: actions/checkout@v4
        with:
          # Cargo cannot fetch from a shallow repository.
          fetch-depth: 0
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: mamba-org/setup-micromamba@v2
      - run: cargo xtask package-check
