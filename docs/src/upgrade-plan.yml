name: Plan
on: pull_request
permissions:
  contents: read
jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - run: cargo build --locked
      - name: Fail if this build would restart or destroy anything in staging
        env:
          CREDENTIALS: ${{ secrets.STAGING_KUBECONFIG }}
          KUBECONFIG: ${{ runner.temp }}/kubeconfig
        # The exit code 1 stands for other changes.
        run: |
          printenv CREDENTIALS > "$KUBECONFIG"
          cargo run --locked -- plan --fail-on restart,destroy || [ $? -eq 1 ]
