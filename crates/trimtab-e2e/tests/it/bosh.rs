#![cfg(target_os = "linux")]

use anyhow::Result;
use trimtab_e2e::rig::bosh::Rig;

#[tokio::test(flavor = "multi_thread")]
async fn a_release_starts_passes_its_errand_and_rolls_while_it_serves() -> Result<()> {
    let rig = Rig::start().await?;
    rig.deploy().await?;
    let before = rig.run_errand("first").await?;
    assert_eq!(before.matches("has the value").count(), 3, "{before}");
    let mut login = rig.login().await?;
    assert_eq!(login.max_clients().await?, 100);

    let reads = rig.roll_while_reading("smoke").await?;
    assert!(reads.answered > 0 && reads.failed.is_empty(), "{reads:?}");
    assert_eq!(login.max_clients().await?, 200);
    // The instances have kept their ids.
    assert_eq!(rig.run_errand("second").await?, before);

    login.password.push('x');
    assert!(login.connect().await.is_err());
    Ok(())
}
