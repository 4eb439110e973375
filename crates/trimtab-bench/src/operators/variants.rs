//! Operators for `WebApp` that do more than the example. `BENCH_VARIANT` chooses one.

use std::{env, fs, io::ErrorKind, path::PathBuf, process::ExitCode, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use trimtab::{
    Context, Operator, Reconciler, Result,
    reconciler::{External, FoundBy, Limits, Observed, Thing, external, step},
    webhook::{Review, Webhooks},
};
use trimtab_examples::webapp::{self, WebApp, config_map};

/// The first passes after a restart are spread over this long.
const POLL: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() -> ExitCode {
    let operator = Operator::new("webapp").default_status(true);
    let operator = match env::var("BENCH_VARIANT").as_deref() {
        Ok("children") => {
            let mut steps = Reconciler::<WebApp>::new();
            steps.add(step("maps", one_map_per_replica));
            operator.with(steps)
        }
        Ok("external") => {
            let mut steps = webapp::reconciler();
            steps.add(external("file", Files).poll(POLL));
            // Otherwise the rows would measure the limits.
            steps.limits(Limits::new().concurrency(16).interval(Duration::ZERO));
            operator.with(steps).with(Webhooks::new().validate(has_image))
        }
        _ => {
            eprintln!("set BENCH_VARIANT to children or external");
            return ExitCode::FAILURE;
        }
    };
    operator.main().await
}

fn one_map_per_replica(app: &WebApp) -> Vec<ConfigMap> {
    let numbered = |nth| {
        let mut map = config_map(app);
        map.metadata.name = Some(format!("{}-{nth}", app.name_any()));
        map
    };
    (0..app.spec.replicas.unwrap_or(1)).map(numbered).collect()
}

fn has_image(app: &WebApp, _: Option<&WebApp>, review: &mut Review) {
    if app.spec.image.is_empty() {
        review.invalid("spec.image", "name an image");
    }
}

/// A file for each parent in the working directory, with the mark and the image in it.
struct Files;

impl External<WebApp> for Files {
    const KIND: &str = "File";
    const FOUND_BY: FoundBy = FoundBy::Name;
    type Key = String;
    type State = String;
    type Outputs = ();
    type Client = PathBuf;

    async fn desired(&self, cx: &Context<WebApp>) -> Result<(String, String)> {
        Ok((cx.parent().name_any(), cx.parent().spec.image.clone()))
    }

    async fn connect(&self, _: &Context<WebApp>, name: &String) -> Result<PathBuf> {
        Ok(name.into())
    }

    async fn observe(
        &self,
        path: &PathBuf,
        _: &Thing<String>,
    ) -> Result<Option<Observed<String, ()>>> {
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text?,
        };
        let (mark, image) = text.split_once(' ').unwrap_or_default();
        Ok(Some(Observed::new(image.to_owned(), ()).with_mark(Some(mark.to_owned()))))
    }

    async fn create(
        &self,
        path: &PathBuf,
        file: &Thing<String>,
        image: &String,
    ) -> Result<Option<String>> {
        fs::write(path, format!("{} {image}", file.mark))?;
        Ok(None)
    }

    async fn update(
        &self,
        path: &PathBuf,
        file: &Thing<String>,
        _: &Observed<String, ()>,
        image: &String,
    ) -> Result<()> {
        self.create(path, file, image).await.map(drop)
    }

    async fn delete(
        &self,
        path: &PathBuf,
        _: &Thing<String>,
        _: &Observed<String, ()>,
    ) -> Result<()> {
        Ok(fs::remove_file(path)?)
    }
}
