name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  packages:
    uses: ./.github/workflows/package.yml

  compat:
    uses: ./.github/workflows/compat.yml

  build:
    strategy:
      matrix:
        include:
          # The oldest images, so that the binary runs on older C libraries too.
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo build --release --locked --package trimtab-cli
      - name: Check that the tag is the version
        run: test "$(target/release/trimtab --version)" = "trimtab ${GITHUB_REF_NAME#v}"
      - run: tar -czf "trimtab-$GITHUB_REF_NAME-$TARGET.tar.gz" LICENSE -C target/release trimtab
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: trimtab-*.tar.gz

  draft:
    needs: [packages, compat, build]
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum trimtab-*.tar.gz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes trimtab-*.tar.gz SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
