name: Manual

on:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: pages

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: mamba-org/setup-micromamba@v2
      - run: |
          micromamba create --yes --prefix "$RUNNER_TEMP/tools" --channel conda-forge mdbook=0.5.2
          PATH="$PATH:$RUNNER_TEMP/tools/bin" cargo xtask docs
      - uses: actions/upload-pages-artifact@v3
        with:
          path: target/book

  publish:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
