//! A custom resource with two versions, between which fields move, and a keyed list is renamed.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_controller::Status;
use trimtab_reconciler::{Reconciler, step};
use trimtab_webhook::{Review, Webhooks};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "test.trimtab.dev", version = "v1", kind = "Kiln", namespaced, status = "Status")]
pub(crate) struct KilnSpec {
    pub(crate) heat: Heat,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub(crate) racks: Option<Vec<Rack>>,
    pub(crate) note: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub(crate) struct Heat {
    pub(crate) celsius: i32,
    pub(crate) fuel: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub(crate) struct Rack {
    pub(crate) name: String,
    pub(crate) kilos: Option<i32>,
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "test.trimtab.dev",
    version = "v1alpha1",
    kind = "Kiln",
    root = "OldKiln",
    namespaced,
    status = "Status"
)]
pub(crate) struct OldSpec {
    pub(crate) degrees: i32,
    pub(crate) fuel: Option<String>,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub(crate) shelves: Option<Vec<Rack>>,
    pub(crate) note: Option<String>,
}

pub(crate) fn up(old: OldKiln) -> Kiln {
    let OldSpec { degrees, fuel, shelves, note } = old.spec;
    let spec = KilnSpec { heat: Heat { celsius: degrees, fuel }, racks: shelves, note };
    Kiln { metadata: old.metadata, spec, status: old.status }
}

pub(crate) fn down(new: Kiln) -> OldKiln {
    let KilnSpec { heat, racks, note } = new.spec;
    let spec = OldSpec { degrees: heat.celsius, fuel: heat.fuel, shelves: racks, note };
    OldKiln { metadata: new.metadata, spec, status: new.status }
}

pub(crate) fn reconciler() -> Reconciler<Kiln> {
    let mut kiln = Reconciler::new();
    kiln.add(step("settings", |kiln: &Kiln| {
        let map = json!({"metadata": {"name": kiln.name_any()}, "data": {"heat": kiln.spec.heat.celsius.to_string()}});
        serde_json::from_value::<ConfigMap>(map).unwrap()
    }));
    kiln
}

pub(crate) fn rules() -> Webhooks {
    Webhooks::new().defaults(gas).validate(not_too_hot).validate(same_fuel)
}

fn gas(kiln: &mut Kiln, _: Option<&Kiln>, _: &mut Review) {
    kiln.spec.heat.fuel.get_or_insert_with(|| "gas".into());
}

fn not_too_hot(kiln: &Kiln, _: Option<&Kiln>, review: &mut Review) {
    if kiln.spec.heat.celsius > 1300 {
        review.invalid("spec.heat.celsius", "at most 1300");
    }
}

fn same_fuel(kiln: &Kiln, old: Option<&Kiln>, review: &mut Review) {
    if old.is_some_and(|old| {
        old.spec.heat.fuel.is_some() && old.spec.heat.fuel != kiln.spec.heat.fuel
    }) {
        review.forbid("spec.heat.fuel", "cannot change");
    }
}
