//! The program that each replica runs.

use std::{io, process::ExitCode};

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use trimtab::{Result, prelude::*};

use super::{
    kiosk,
    log_lines::LogPasses,
    shop::{self, Shop},
};

pub(crate) const NAME: &str = "soak";

pub async fn run_replica() -> ExitCode {
    // However the soak ends, this pipe closes.
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1);
    });

    let is_open = |shop: &Shop| shop.spec.open;
    let mut shops = Reconciler::<Shop>::new();
    let password = shops.add(step("password", shop::password).create_once());
    shops.add(step("key", shop::key).create_once().keep());
    shops.add(step("token", token).reads::<Secret>());
    let pages = shops.add(step("pages", shop::pages));
    shops.add(step("branch", shop::branch));
    shops.add(step("till", till).after(password).after(pages).reads::<Secret>().when(is_open));
    shops.add(step("door", shop::service).when(is_open));
    shops.hooks(LogPasses);
    Operator::new(NAME).with(shops).with(kiosk::provider()).main().await
}

async fn token(cx: Context<Shop>) -> Result<Secret> {
    shop::token(cx.parent(), &cx.get(&cx.parent().spec.login).await?)
}

async fn till(cx: Context<Shop>) -> Result<Deployment> {
    shop::workload(cx.parent(), &cx.get(&cx.parent().spec.login).await?)
}
