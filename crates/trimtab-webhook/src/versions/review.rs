//! The `ConversionReview` that the API server sends, and the one that answers it.
//!
//! kube's types hold every object of a list as a tree, at ten times the memory of its text.

use kube::core::Status;
use serde::{Deserialize, Serialize};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};
use trimtab_core::internal::text::printable;

use super::Versions;

#[derive(Deserialize)]
struct Question<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
struct Request<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    version: String,
    #[serde(borrow)]
    objects: Vec<&'a RawValue>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    api_version: &'static str,
    kind: &'static str,
    response: Response,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    result: Status,
    converted_objects: Vec<Box<RawValue>>,
}

pub(crate) fn answer(kinds: &[Versions], body: &[u8]) -> serde_json::Result<Vec<u8>> {
    let Request { uid, version, objects } = serde_json::from_slice::<Question<'_>>(body)?.request;
    let (result, converted_objects) =
        match objects.iter().map(|it| convert(kinds, it, &version)).collect() {
            Ok(converted) => (Status::success(), converted),
            Err(problem) => (Status::failure(&problem, ""), Vec::new()),
        };
    let response = Response { uid, result, converted_objects };
    serde_json::to_vec(&Answer {
        api_version: "apiextensions.k8s.io/v1",
        kind: "ConversionReview",
        response,
    })
}

fn convert(kinds: &[Versions], object: &RawValue, to: &str) -> Result<Box<RawValue>, String> {
    let fields =
        serde_json::from_str(object.get()).map_err(|_| "an object is nested too deeply")?;
    let mut object = Value::Object(fields);
    // The server puts back all metadata but the labels and the annotations.
    match object["metadata"].as_object_mut() {
        Some(metadata) => drop(metadata.remove("managedFields")),
        None => object["metadata"] = serde_json::Map::new().into(),
    }
    let group = to.split('/').next().unwrap_or_default();
    let is_it = |it: &&Versions| {
        it.stored.kind.resource().group == group && object["kind"] == it.stored.kind.resource().kind
    };
    let versions =
        kinds.iter().find(is_it).ok_or("this build of the operator does not convert that kind")?;
    let metadata = &object["metadata"];
    let key = versions
        .stored
        .kind
        .key(metadata["namespace"].as_str(), metadata["name"].as_str().unwrap_or_default());
    let converted =
        versions.convert(object, to).and_then(|it| to_raw_value(&it).map_err(|it| it.to_string()));
    converted.map_err(|problem| format!("cannot convert {key}: {}", printable(&problem)))
}
