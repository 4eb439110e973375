use std::{future::pending, time::Duration};

use trimtab_testkit::{eventually, eventually_within};

#[tokio::test(start_paused = true)]
async fn eventually_returns_the_first_success() {
    let mut attempts = 0;
    let value = eventually("the third attempt", || {
        attempts += 1;
        async move { if attempts < 3 { Err("too early") } else { Ok(attempts) } }
    });
    assert_eq!(value.await, 3);
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "waited 60s in vain for two replicas; last seen: one replica")]
async fn eventually_panics_with_the_last_state_seen() {
    eventually("two replicas", || async { Err::<(), _>("one replica") }).await;
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "the check never returned")]
async fn the_deadline_cuts_off_a_check_that_hangs() {
    eventually_within(Duration::from_secs(5), "an answer", pending::<Result<(), String>>).await;
}
