//! The quantities in a sample, and how each is written.

use crate::sample::Sample;

#[derive(Clone, Copy)]
pub(super) enum Figure {
    Time,
    Writes,
    Connections,
    Sent,
    Received,
    Cpu,
    Memory,
    ServerCpu,
}

impl Figure {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Writes => "writes",
            Self::Connections => "connections",
            Self::Sent => "sent",
            Self::Received => "received",
            Self::Cpu => "CPU",
            Self::Memory => "peak memory",
            Self::ServerCpu => "server's CPU",
        }
    }

    pub(super) fn of(self, sample: &Sample) -> Option<f64> {
        let cost = sample.cost.as_ref();
        Some(match self {
            Self::Time => sample.seconds,
            Self::Writes => cost?.writes as f64,
            Self::Connections => cost?.connections as f64,
            Self::Sent => cost?.bytes_sent as f64,
            Self::Received => cost?.bytes_received as f64,
            Self::Cpu => cost?.cpu_seconds,
            Self::Memory => cost?.peak_bytes as f64,
            Self::ServerCpu => cost?.server_cpu_seconds,
        })
    }

    pub(super) fn show(self, value: f64) -> String {
        let units: &[_] = match self {
            Self::Writes | Self::Connections => return grouped(value.round() as u64),
            Self::Time | Self::Cpu | Self::ServerCpu => &[(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")],
            Self::Sent | Self::Received | Self::Memory => &[(1048576.0, "MiB"), (1024.0, "KiB")],
        };
        let Some((size, unit)) = units.iter().find(|(size, _)| value >= *size) else {
            return "0".into();
        };
        let value = value / size;
        let decimals = usize::from(value < 10.0) + usize::from(value < 100.0);
        format!("{value:.decimals$} {unit}")
    }
}

pub(super) fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
