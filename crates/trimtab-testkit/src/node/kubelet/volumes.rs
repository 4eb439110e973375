//! The directories behind a Pod's volumes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::{Container, KeyToPath, PersistentVolumeClaim, Volume};
use kube::{Api, Client};
use tempfile::NamedTempFile;

use super::{
    config::Reference,
    env::{Env, expand},
    support::unsupported,
};
use crate::node::sandbox::{Mount, directory_inside, path_inside};

pub(super) struct Volumes {
    client: Client,
    namespace: String,
    /// Where the Pod's own volumes are, and where the cluster's PersistentVolumes.
    own: PathBuf,
    persistent: PathBuf,
    /// The directory of each volume, and whether it is read-only.
    ready: BTreeMap<String, (PathBuf, bool)>,
    /// The files written for each ConfigMap and Secret.
    written: BTreeMap<String, BTreeSet<PathBuf>>,
}

impl Volumes {
    pub(super) fn new(
        client: Client,
        namespace: String,
        own: PathBuf,
        persistent: PathBuf,
    ) -> Self {
        let (ready, written) = Default::default();
        Self { client, namespace, own, persistent, ready, written }
    }

    /// Sets up each volume, or brings its files up to date. One that fails holds up no other.
    pub(super) async fn sync(&mut self, volumes: &[Volume]) -> io::Result<()> {
        let mut result = Ok(());
        for volume in volumes {
            result = result.and(self.set_up(volume).await.map_err(|why| {
                let name = &volume.name;
                io::Error::other(format!("MountVolume.SetUp failed for volume {name:?}: {why}"))
            }));
        }
        result
    }

    pub(super) fn mounts(&self, container: &Container, env: &Env) -> io::Result<Vec<Mount>> {
        let mut mounts = Vec::new();
        for mount in container.volume_mounts.iter().flatten() {
            let Some((directory, read_only)) = self.ready.get(&mount.name) else { continue };
            let expanded = mount.sub_path_expr.as_ref().map(|path| expand(path, env));
            let sub_path = expanded.or_else(|| mount.sub_path.clone()).unwrap_or_default();
            mounts.push(Mount {
                path: mount.mount_path.clone().into(),
                source: directory_inside(directory, &sub_path)?,
                read_only: *read_only || mount.read_only == Some(true),
            });
        }
        Ok(mounts)
    }

    async fn set_up(&mut self, volume: &Volume) -> io::Result<()> {
        let name = &volume.name;
        let directory = directory_inside(&self.own, name)?;
        let ready = if let Some(map) = &volume.config_map {
            let source = Reference::config_map(&map.name, map.optional);
            self.write(name, &directory, source, map.items.as_deref(), map.default_mode).await?;
            (directory, true)
        } else if let Some(it) = &volume.secret {
            let source = Reference::secret(it.secret_name.as_deref().unwrap_or(""), it.optional);
            self.write(name, &directory, source, it.items.as_deref(), it.default_mode).await?;
            (directory, true)
        } else if self.ready.contains_key(name) {
            return Ok(());
        } else if let Some(claim) = &volume.persistent_volume_claim {
            (self.claimed(&claim.claim_name).await?, claim.read_only == Some(true))
        } else if volume.empty_dir.is_some() {
            (directory, false)
        } else if volume.projected.is_some() && name.starts_with("kube-api-access-") {
            // Admission adds the ServiceAccount's token to every Pod. It is left unmounted.
            return Ok(());
        } else {
            let others = "volumes other than configMap, secret, emptyDir and persistentVolumeClaim";
            return Err(unsupported(others));
        };
        self.ready.insert(name.clone(), ready);
        Ok(())
    }

    async fn claimed(&self, name: &str) -> io::Result<PathBuf> {
        let claims = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), &self.namespace);
        let claim = claims.get_opt(name).await.map_err(io::Error::other)?;
        let problem = |what| io::Error::other(format!("persistentvolumeclaim {name:?} {what}"));
        let claim = claim.ok_or_else(|| problem("not found"))?;
        if claim.metadata.deletion_timestamp.is_some() {
            return Err(problem("is being deleted"));
        }
        let bound = claim.status.and_then(|status| status.phase).is_some_and(|it| it == "Bound");
        let volume = claim.spec.and_then(|spec| spec.volume_name).filter(|_| bound);
        directory_inside(&self.persistent, &volume.ok_or_else(|| problem("is not bound"))?)
    }

    async fn write(
        &mut self,
        volume: &str,
        directory: &Path,
        source: Reference<'_>,
        items: Option<&[KeyToPath]>,
        default_mode: Option<i32>,
    ) -> io::Result<()> {
        let data = source.read(&self.client, &self.namespace).await?;
        let whole = |key: &String| KeyToPath { key: key.clone(), path: key.clone(), mode: None };
        let items = items.map_or_else(|| data.keys().map(whole).collect(), <[_]>::to_vec);
        let mut files = BTreeSet::new();
        for item in items {
            let Some(contents) = source.value(&data, &item.key)? else { continue };
            let path = path_inside(directory, Path::new(&item.path))?;
            if fs::read(&path).ok().as_ref() != Some(contents) {
                // A reader sees a whole file, and a subPath keeps the old one as under a kubelet.
                let new = NamedTempFile::new_in(&self.own)?;
                fs::write(&new, contents)?;
                let mode = item.mode.or(default_mode).unwrap_or(0o644).cast_unsigned();
                // The user who runs the tests owns the file, whatever `fsGroup` says.

                fs::set_permissions(&new, Permissions::from_mode(mode | 0o400))?;
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                new.persist(&path)?;
            }
            files.insert(path);
        }
        let earlier = self.written.insert(volume.into(), files.clone()).unwrap_or_default();
        earlier.difference(&files).try_for_each(fs::remove_file)
    }
}
