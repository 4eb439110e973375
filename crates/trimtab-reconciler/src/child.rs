//! What can be a parent, a child, and the return value of a builder.

use kube::{
    CustomResourceExt, Resource,
    core::{ApiResource, object::HasStatus},
};
use serde::{Serialize, de::DeserializeOwned};
use trimtab_controller::{Result, Typed};
use trimtab_core::Object;
use trimtab_runtime::Kind;

/// A custom resource whose status is, or flattens, [`Status`](trimtab_controller::Status).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a parent",
    note = "name the resource, such as `WebApp`, and not its `WebAppSpec`",
    note = "derive kube::CustomResource with `status = \"trimtab::Status\"`, or with a status of your own that derives Default"
)]
pub trait Parent:
    Typed + Serialize + CustomResourceExt + HasStatus<Status: Default + Serialize + DeserializeOwned>
{
}

impl<
    P: Typed
        + Serialize
        + CustomResourceExt
        + HasStatus<Status: Default + Serialize + DeserializeOwned>,
> Parent for P
{
}

/// A typed Kubernetes object, or a `DynamicObject`.
#[diagnostic::on_unimplemented(
    note = "use a type of k8s-openapi, a kube::CustomResource, or kube's DynamicObject"
)]
pub trait Child: Serialize + DeserializeOwned + Send + Sync + 'static + sealed::HasKind {}

impl<K: Serialize + DeserializeOwned + Send + Sync + 'static + sealed::HasKind> Child for K {}

pub(crate) fn to_objects(children: &[impl Child]) -> Result<Vec<Object>> {
    Ok(children.iter().map(Object::from_typed).collect::<Result<_, _>>()?)
}

pub(crate) fn parse<K: Child>(objects: &[Object]) -> Result<Vec<K>> {
    Ok(objects.iter().map(Object::parse).collect::<Result<_, _>>()?)
}

/// What a builder may return: a [`Child`], an `Option` or a `Vec` of them, or a `Result` of any of
/// those. `Shape` is inferred.
#[diagnostic::on_unimplemented(
    message = "a step cannot return `{Self}`",
    note = "return a Kubernetes object, an Option or a Vec of them, or a trimtab::Result of any of those"
)]
pub trait Children<Shape>: sealed::Sealed<Shape> {
    /// The type of each.
    type Child: Child;

    // Not on `Sealed`, which could name `Child` only by a bound that changes the public API.
    #[doc(hidden)]
    fn into_vec(self) -> Result<Vec<Self::Child>>;
}

pub(crate) mod sealed {
    use super::{ApiResource, Kind, Resource};

    pub trait HasKind {
        /// `None` for a dynamic object.
        fn declared() -> Option<Kind>;
    }

    impl<K: Resource<DynamicType: Names<K>>> HasKind for K {
        fn declared() -> Option<Kind> {
            K::DynamicType::kind()
        }
    }

    pub trait Names<K> {
        fn kind() -> Option<Kind>;
    }

    impl<K: Resource<DynamicType = (), Scope: 'static>> Names<K> for () {
        fn kind() -> Option<Kind> {
            Some(Kind::of::<K>())
        }
    }

    impl<K> Names<K> for ApiResource {
        fn kind() -> Option<Kind> {
            None
        }
    }

    pub trait Sealed<Shape> {}
    pub struct One;
    pub struct Many;
    pub struct Fallible<Shape>(Shape);
}

use sealed::{Fallible, Many, One, Sealed};

impl<K: Child> Sealed<One> for K {}
impl<K: Child> Sealed<Many> for Option<K> {}
impl<K: Child> Sealed<Many> for Vec<K> {}
impl<C: Children<Shape>, Shape> Sealed<Fallible<Shape>> for Result<C> {}

impl<K: Child> Children<One> for K {
    type Child = K;

    fn into_vec(self) -> Result<Vec<K>> {
        Ok(vec![self])
    }
}

impl<K: Child> Children<Many> for Option<K> {
    type Child = K;

    fn into_vec(self) -> Result<Vec<K>> {
        Ok(self.into_iter().collect())
    }
}

impl<K: Child> Children<Many> for Vec<K> {
    type Child = K;

    fn into_vec(self) -> Result<Vec<K>> {
        Ok(self)
    }
}

impl<C: Children<Shape>, Shape> Children<Fallible<Shape>> for Result<C> {
    type Child = C::Child;

    fn into_vec(self) -> Result<Vec<C::Child>> {
        self?.into_vec()
    }
}
