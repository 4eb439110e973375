use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::CronJob,
    core::v1::{ConfigMap, PersistentVolumeClaim, Secret},
};
use kube::{Resource, ResourceExt};
use serde_json::json;
use trimtab_bosh::operator::{BOSHDeployment, Bosh, Request, Resolver, State, owner};
use trimtab_controller::Result;
use trimtab_core::ObjectKey;
use trimtab_testkit::{until, until_gone};

use super::world::{SHOP, World};

fn names(keys: Vec<ObjectKey>) -> Vec<String> {
    keys.into_iter().map(|key| key.name).collect()
}

#[tokio::test]
async fn deletion_spares_the_users_files_even_where_an_earlier_operator_owned_them() {
    let (world, running) = World::deployed().await;
    let user = &world.user;
    let shop = user.reaches(State::Deployed, "").await;
    #[rustfmt::skip]
    assert_eq!(names(owner::used(&user.0, &shop).await.unwrap()), [
        "manifest", "ops", "shop.var-ca", "shop.var-db-pass", "shop.var-implicit-domain", "shop.var-tls",
    ]);
    let unowned = ObjectKey::new("", "Secret", Some(&world.namespace), "ops");
    owner::release(&user.0, &shop, &[unowned]).await.unwrap();
    let ops = user.api::<Secret>().get("ops").await.unwrap().owner_ref(&());
    let owned = json!({"metadata": {"ownerReferences": [shop.owner_ref(&()), ops]}});
    user.edit::<ConfigMap>("manifest", owned).await;
    until(&user.api(), "manifest", |it: &ConfigMap| json!(it.owner_references()) == json!([ops]))
        .await;

    running.stop().await;
    let owned = json!({"metadata": {"ownerReferences": [shop.owner_ref(&())]}});
    user.create::<ConfigMap>("unused", owned.clone()).await;
    user.edit::<Secret>("shop.var-ca", owned.clone()).await;
    user.edit::<Secret>("ops", owned).await;
    let owned = names(owner::owned(&user.0, &shop).await.unwrap());
    assert_eq!(owned[..3], ["unused", "ops", "shop-db.instance-group-1"]);
    user.delete::<BOSHDeployment>("shop").await;
    let _running = world.start(Bosh::new()).await;
    until_gone(&user.api::<BOSHDeployment>(), "shop").await;

    assert_eq!(owner::owned(&user.0, &shop).await.unwrap(), []);
    let maps = user.names::<ConfigMap>().await;
    assert!(maps.contains(&"manifest".into()) && maps.contains(&"unused".into()), "{maps:?}");
    let kept =
        ["ops", "shop.var-ca", "shop.var-db-pass", "shop.var-implicit-domain", "shop.var-tls"];
    assert_eq!(user.names::<Secret>().await, kept);
    assert_eq!(user.names::<PersistentVolumeClaim>().await, ["store-shop-db-0"]);
    assert!(user.all::<StatefulSet>().await.is_empty() && user.all::<CronJob>().await.is_empty());
}

// ANCHOR: resolver
struct Renaming;

impl Resolver for Renaming {
    async fn resolve(&self, request: &Request<'_>) -> Result<Vec<u8>> {
        let name = &request.reference().ref_;
        match request.reference().type_.as_str() {
            "rename" => Ok(format!("- {{type: replace, path: /name, value: {name}}}").into()),
            _ => request.read_object().await,
        }
    }
}
// ANCHOR_END: resolver

#[tokio::test]
async fn the_resolver_and_the_owner_references_can_be_replaced() {
    let world = World::new().await;
    let user = &world.user;
    user.files(SHOP).await;
    user.deploy().await;
    let spec = json!({"spec": {"ops": [{"type": "rename", "ref": "store"}]}});
    user.edit::<BOSHDeployment>("shop", spec).await;
    let bosh = Bosh::new().resolver(Renaming);
    let bosh = bosh.owner_references(|shop, _| Ok(shop.owner_ref(&()).into_iter().collect()));
    let _running = world.start(bosh).await;
    let shop = user.reaches(State::Deployed, "").await;

    assert_eq!(user.data("db").await["deployment"], "store");
    let db = user.get::<StatefulSet>("shop-db").await;
    assert_eq!(db["metadata"]["ownerReferences"], json!([shop.owner_ref(&())]));
    assert!(user.get::<Secret>("shop.var-ca").await["metadata"]["ownerReferences"].is_null());
}
