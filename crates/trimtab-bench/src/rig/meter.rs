//! What a piece of work cost. Everything is read before and after it, not during it.

use anyhow::Result;
use trimtab_testkit::Request;

use super::{ControlPlane, Usage, relay::Traffic};
use crate::sample::Cost;

pub(crate) struct Meter<'a> {
    plane: &'a ControlPlane,
    requests: usize,
    traffic: Traffic,
    server_cpu_seconds: f64,
}

impl<'a> Meter<'a> {
    pub(crate) async fn start(plane: &'a ControlPlane) -> Result<Self> {
        plane.until_idle().await?;
        Ok(Self {
            plane,
            requests: plane.requests()?.len(),
            traffic: plane.relay.traffic(),
            server_cpu_seconds: plane.server_cpu_seconds()?,
        })
    }

    pub(crate) fn stop(self, usage: Usage) -> Result<Cost> {
        let traffic = self.plane.relay.traffic();
        let mut cost = Cost {
            connections: traffic.connections - self.traffic.connections,
            bytes_sent: traffic.sent - self.traffic.sent,
            bytes_received: traffic.received - self.traffic.received,
            cpu_seconds: usage.cpu_seconds,
            peak_bytes: usage.peak_bytes,
            server_cpu_seconds: self.plane.server_cpu_seconds()? - self.server_cpu_seconds,
            ..Cost::default()
        };
        for request in self.plane.requests()?.iter().skip(self.requests) {
            cost.writes += u64::from(request.is_write());
            *cost.requests.entry(name(request)).or_default() += 1;
        }
        Ok(cost)
    }
}

fn name(Request { verb, resource, subresource, dry_run, .. }: &Request) -> String {
    let verb = if *dry_run { "dry-run".to_owned() } else { verb.to_string() };
    match subresource {
        Some(subresource) => format!("{verb} {resource}/{subresource}"),
        None => format!("{verb} {resource}").trim_end().to_owned(),
    }
}
