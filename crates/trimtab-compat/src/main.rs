//! Checks today's programs against those of the release. `cargo xtask compat` builds both, and
//! runs this with their folders.

mod caddy;
mod compare;
mod flags;
mod json;
mod objects;
mod operator;
mod plain_http;
mod programs;
mod recording;
mod sets;
mod takeover;
mod upgrade;
mod world;

use std::{env, process::ExitCode};

use anyhow::{Result, bail};

use self::programs::Programs;

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let args: Vec<_> = env::args().skip(1).collect();
    let (released, today, record) = match args.as_slice() {
        [released, today] => (released, today, false),
        [released, today, flag] if flag == "--record" => (released, today, true),
        _ => bail!("run this with `cargo xtask compat [--record]`"),
    };
    let (released, today) = (Programs::new(released), Programs::new(today));
    let results = [
        report("flags", flags::check(&released, &today).await),
        report("JSON", json::check(&released, &today).await),
        report("upgrade", upgrade::check(&released, &today, record).await),
    ];
    Ok(if results.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn report(check: &str, result: Result<String>) -> bool {
    match &result {
        Ok(summary) => println!("ok      {check}: {summary}"),
        Err(error) => println!("FAILED  {check}: {error:#}"),
    }
    result.is_ok()
}
