#[tokio::test(flavor = "multi_thread")]
async fn a_version_comes_and_goes_without_a_lost_field_or_a_written_child() -> anyhow::Result<()> {
    trimtab_e2e::demo::versions().await
}
