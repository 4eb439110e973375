pub(crate) fn run(_: &[&str]) -> anyhow::Result<()> {
    anyhow::bail!("this task is not built yet")
}
