//! Turns a container of a Pod into what a sandbox runs.

use std::{io, path::Path};

use k8s_openapi::api::core::v1::Container;

use super::{
    context::{PodContext, RESOLVER},
    env::{self, expand},
};
use crate::node::{
    image::Image,
    sandbox::{Mount, Spec},
};

pub(super) async fn spec(cx: &PodContext, container: &Container, image: Image) -> io::Result<Spec> {
    let mut env = env::resolve(&cx.client, &cx.desired().pod, cx.ip(), container).await?;
    let expanded = |words: &[String]| words.iter().map(|it| expand(it, &env)).collect::<Vec<_>>();
    let mut command = container.command.as_deref().map_or(image.entrypoint, expanded);
    command.extend(container.args.as_deref().map(expanded).unwrap_or_default());
    if command.is_empty() {
        return Err(io::Error::other("no command specified; set one, or `Image::entrypoint`"));
    }

    let etc = |name: &str, directory: &Path| Mount {
        path: Path::new("/etc").join(name),
        source: directory.join(name),
        read_only: true,
    };
    let mut mounts = vec![etc("hosts", &cx.dir)];
    mounts.extend(RESOLVER.map(|(name, _)| etc(name, cx.node.dir.path())));
    mounts.extend(cx.volumes.lock().await.mounts(container, &env)?);

    let hostname = cx.hostname();
    for (name, value) in [("PATH", image.path.as_str()), ("HOSTNAME", &hostname), ("HOME", "/root")]
    {
        env.entry(name.into()).or_insert_with(|| value.into());
    }
    let own = container.security_context.clone().unwrap_or_default();
    let of_pod = cx.spec.security_context.clone().unwrap_or_default();
    Ok(Spec {
        command,
        env,
        working_dir: container.working_dir.clone().unwrap_or_default(),
        hostname,
        user: own.run_as_user.or(of_pod.run_as_user).unwrap_or(0),
        group: own.run_as_group.or(of_pod.run_as_group).unwrap_or(0),
        read_only_root: own.read_only_root_filesystem == Some(true),
        files: image.files,
        mounts,
    })
}
