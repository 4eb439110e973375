//! The two sets that `trimtab apply` keeps.

use anyhow::Result;
use trimtab_testkit::Identity;

use crate::{
    programs::{Programs, run},
    world::{FIRST, World},
};

pub(crate) const NAMESPACE: &str = "shop";
const SHOP: &str = include_str!("../inputs/shop.yaml");
const CLAIM: &str = include_str!("../inputs/claim.yaml");

pub(crate) struct Sets<'a> {
    programs: &'a Programs,
    /// Tells the command's requests from the user's in the audit log.
    account: Identity,
}

impl<'a> Sets<'a> {
    pub(crate) async fn new(programs: &'a Programs, world: &World) -> Result<Self> {
        world.kubectl("apply -f -", include_str!("../inputs/access.yaml")).await?;
        Ok(Self { programs, account: world.cluster.service_account("default", "sets").await? })
    }

    pub(crate) async fn create(&self) -> Result<()> {
        self.apply(FIRST).await?;
        self.trimtab("apply --set claim -f -", CLAIM, &[0]).await
    }

    /// Applies what was applied before, with every flag that could do harm.
    pub(crate) async fn apply_again(&self) -> Result<()> {
        self.trimtab("apply --set shop -f - --prune --replace", SHOP, &[0]).await?;
        self.trimtab("apply --set claim -f - --prune --replace", CLAIM, &[0]).await
    }

    pub(crate) async fn expect_empty_plan(&self) -> Result<()> {
        self.trimtab("plan --set shop -f - --prune", SHOP, &[0]).await
    }

    pub(crate) async fn apply(&self, edition: &str) -> Result<()> {
        self.trimtab("apply --set shop -f - --prune", &SHOP.replace(FIRST, edition), &[0]).await
    }

    pub(crate) async fn delete(&self) -> Result<()> {
        self.trimtab("delete --set claim", "", &[0]).await?;
        self.trimtab("delete --set shop", "", &[0]).await
    }

    async fn trimtab(&self, args: &str, input: &str, codes: &[i32]) -> Result<()> {
        let line = format!("trimtab {args} --namespace {NAMESPACE} --timeout 1m");
        let command = self.programs.command(&line, Some(self.account.kubeconfig()))?;
        run(command, input, codes).await.map(drop)
    }
}
