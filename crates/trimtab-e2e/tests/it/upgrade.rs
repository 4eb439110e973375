#[tokio::test(flavor = "multi_thread")]
async fn a_bad_build_stops_at_its_canary_and_a_fixed_one_goes_through() -> anyhow::Result<()> {
    trimtab_e2e::demo::upgrade().await
}
