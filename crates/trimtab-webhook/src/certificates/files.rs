//! A certificate that someone else keeps in a folder.

use std::{convert::Infallible, path::Path, time::Duration};

use trimtab_controller::{Error, Result, internal::Env};

use super::{Current, issued::names};
use crate::keep::Problems;

/// A kubelet swaps a symbolic link above the files, which a watch on them would miss.
const POLL: Duration = Duration::from_secs(1);

/// While the files are missing or do not match, the last good pair stays.
pub(super) async fn keep(folder: &Path, host: &str, env: &Env, current: &Current) -> Infallible {
    let (mut served, mut problems) = (None, Problems::default());
    loop {
        let reloaded = read(folder).await.and_then(|pair| {
            if served.as_ref() != Some(&pair) {
                current.set(&pair.0, &pair.1)?;
                tracing::info!("serving the certificate in {}", folder.display());
                if !names(&pair.0, host) {
                    tracing::warn!(
                        "that certificate is not for {host}, so the API server will refuse it"
                    );
                }
                served = Some(pair);
                env.mark_ready();
            }
            Ok(())
        });
        let explain = |error| {
            format!("cannot load the webhooks' certificate from {}: {error}", folder.display())
        };
        problems.report(Vec::from_iter(reloaded.err().map(explain)));
        tokio::time::sleep(POLL).await;
    }
}

async fn read(folder: &Path) -> Result<(Vec<u8>, Vec<u8>)> {
    let file = async |name: &str| {
        let bytes = tokio::fs::read(folder.join(name))
            .await
            .map_err(|it| Error::retry(it).context(name))?;
        // A byte order mark chooses the encoding, and is dropped.
        Ok::<_, Error>(encoding_rs::UTF_8.decode(&bytes).0.into_owned().into_bytes())
    };
    Ok((file("tls.crt").await?, file("tls.key").await?))
}
