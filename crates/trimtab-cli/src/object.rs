//! `get` and `import`.

use trimtab::{
    core::Object,
    runtime::{ImportOptions, Kind, Kubernetes, Runtime},
};

use crate::{
    Access, Result,
    failure::Failure,
    output::{self, Format},
};

/// `KIND/NAME`, or `KIND NAME`, as kubectl takes them.
pub(crate) async fn resolve(cluster: &Kubernetes, words: &[String]) -> Result<(Kind, String)> {
    let words = words.join("/");
    match words
        .split_once('/')
        .filter(|(kind, name)| !kind.is_empty() && !name.is_empty() && !name.contains('/'))
    {
        Some((kind, name)) => Ok((cluster.resolve(kind).await?, name.to_owned())),
        None => Err(Failure::Other(format!(
            "{words:?} does not name one object; write KIND/NAME, like deploy/web"
        ))),
    }
}

#[derive(clap::Args)]
pub(crate) struct Read {
    /// The object, such as deploy/web
    #[arg(value_name = "KIND/NAME", required = true, num_args = 1..=2)]
    object: Vec<String>,
    /// Print a Secret's values
    #[arg(long)]
    show_secrets: bool,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

#[derive(clap::Args)]
pub(crate) struct Get {
    #[command(flatten)]
    read: Read,
    /// Also print metadata.managedFields
    #[arg(long)]
    show_managed_fields: bool,
}

impl Get {
    pub(crate) async fn run(self, access: &Access) -> Result {
        let cluster = access.connect().await?;
        let (kind, name) = resolve(&cluster, &self.read.object).await?;
        let Some(live) = cluster.read(&kind, access.namespace(), &name).await? else {
            return Err(missing(&cluster, access, &kind, &name).await?);
        };
        let mut value = self.read.shown(live).into_value();
        if let Some(metadata) =
            value["metadata"].as_object_mut().filter(|_| !self.show_managed_fields)
        {
            metadata.remove("managedFields");
        }
        Ok(self.read.output.print(&value)?)
    }
}

impl Read {
    pub(crate) async fn import(self, access: &Access) -> Result {
        let cluster = access.connect().await?;
        let (kind, name) = resolve(&cluster, &self.object).await?;
        let options = ImportOptions::default().show_secrets(true);
        let Some(manifest) = cluster.import(&kind, access.namespace(), &name, &options).await?
        else {
            return Err(missing(&cluster, access, &kind, &name).await?);
        };
        Ok(self.output.print(self.shown(manifest).value())?)
    }

    fn shown(&self, object: Object) -> Object {
        let shown = if self.show_secrets { object.clone() } else { object.clone().redacted() };
        if shown != object {
            output::hint("the Secret's values are hidden; --show-secrets prints them");
        }
        shown
    }
}

async fn missing(
    cluster: &Kubernetes,
    access: &Access,
    kind: &Kind,
    name: &str,
) -> Result<Failure> {
    let namespace = access.namespace().unwrap_or(cluster.client().default_namespace());
    let key = kind.key(cluster.require(kind).await?.namespaced.then_some(namespace), name);
    Ok(Failure::Other(format!("there is no {key}; check the name, -n and --context")))
}
