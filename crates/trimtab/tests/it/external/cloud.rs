//! A cloud of disks. A Kiln wants one for the first of its `maps`, which is `ZONE/NAME` or `NAME`.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use trimtab::{
    Context, Error, External, FoundBy, Limits, Observed, Outputs, Reconciler, Result, Thing,
    external, reconciler::StepSpec,
};

use crate::world::Kiln;

#[derive(Clone, Default)]
pub(super) struct Cloud(pub(super) Arc<Mutex<Zones>>);

#[derive(Default)]
pub(super) struct Zones {
    pub(super) disks: Vec<Disk>,
    /// How long a new disk takes to show.
    pub(super) lag: Duration,
    /// What the next creates fail with, before they make anything.
    pub(super) refusals: Vec<Error>,
    /// A zone in which nothing answers.
    pub(super) hanging: Option<&'static str>,
    pub(super) observed: Vec<(String, Instant)>,
    made: usize,
}

#[derive(Clone)]
pub(super) struct Disk {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) mark: Option<String>,
    pub(super) note: String,
    shows_at: Instant,
}

impl Cloud {
    pub(super) fn add(&self, name: &str, mark: Option<&str>, note: &str) -> String {
        let mut zones = self.0.lock();
        zones.made += 1;
        let (id, shows_at) = (format!("disk-{}", zones.made), Instant::now() + zones.lag);
        zones.disks.push(Disk {
            id: id.clone(),
            name: name.into(),
            mark: mark.map(Into::into),
            note: note.into(),
            shows_at,
        });
        id
    }

    /// Each disk, as `ID NAME NOTE`.
    pub(super) fn disks(&self) -> Vec<String> {
        self.0
            .lock()
            .disks
            .iter()
            .map(|it| format!("{} {} {}", it.id, it.name, it.note).trim().to_owned())
            .collect()
    }

    pub(super) fn step<const BY: u8>(&self) -> StepSpec<Kiln, (), Outputs<String>> {
        external("disk", Disks::<BY>(self.clone()))
    }
}

pub(super) fn with(step: StepSpec<Kiln, (), Outputs<String>>) -> Reconciler<Kiln> {
    let mut kilns = Reconciler::new();
    kilns.limits(Limits::new().interval(Duration::ZERO));
    kilns.add(step.set_status(|status, id| status.theirs = Some(id.clone())));
    kilns
}

pub(super) const NAME: u8 = 0;
pub(super) const TOKEN: u8 = 1;
pub(super) const ID: u8 = 2;
/// By name, in a cloud without tags.
pub(super) const BARE: u8 = 3;

pub(super) struct Disks<const BY: u8>(pub(super) Cloud);

type Live = Observed<String, String>;

fn zone(key: &str) -> &str {
    key.split_once('/').map_or("home", |(zone, _)| zone)
}

impl<const BY: u8> External<Kiln> for Disks<BY> {
    const KIND: &str = "Disk";
    const FOUND_BY: FoundBy =
        [FoundBy::Name, FoundBy::Token, FoundBy::Id, FoundBy::Name][BY as usize];
    const STORES_MARK: bool = BY != BARE;
    const VISIBLE_WITHIN: Duration = Duration::from_secs(2);
    type Key = String;
    type State = String;
    type Outputs = String;
    type Client = ();

    async fn desired(&self, cx: &Context<Kiln>) -> Result<(String, String)> {
        Ok((cx.parent().spec.maps[0].clone(), cx.parent().spec.note.clone()))
    }

    async fn system(&self, _: &Context<Kiln>, key: &String) -> Result<String> {
        Ok(format!("the zone {}", zone(key)))
    }

    async fn connect(&self, _: &Context<Kiln>, _: &String) -> Result<()> {
        Ok(())
    }

    async fn observe(&self, (): &(), it: &Thing<String>) -> Result<Option<Live>> {
        self.0.0.lock().observed.push((it.key.clone(), Instant::now()));
        if self.0.0.lock().hanging == Some(zone(&it.key)) {
            return std::future::pending().await;
        }
        let is_it = |disk: &&Disk| match BY {
            TOKEN => disk.mark.as_ref() == Some(&it.mark),
            ID => it.id.as_ref() == Some(&disk.id),
            _ => disk.name == it.key,
        };
        let found = self
            .0
            .0
            .lock()
            .disks
            .iter()
            .filter(|disk| disk.shows_at <= Instant::now())
            .find(is_it)
            .cloned();
        Ok(found.map(|disk| Observed::new(disk.note, disk.id).with_mark(disk.mark)))
    }

    /// It makes a second disk of one name without complaint.
    async fn create(&self, (): &(), it: &Thing<String>, note: &String) -> Result<Option<String>> {
        let refusal = self.0.0.lock().refusals.pop();
        refusal.map_or(Ok(()), Err)?;
        Ok(Some(self.0.add(&it.key, Self::STORES_MARK.then_some(&it.mark), note)))
    }

    async fn update(&self, (): &(), it: &Thing<String>, live: &Live, note: &String) -> Result<()> {
        for disk in self.0.0.lock().disks.iter_mut().filter(|disk| disk.id == live.outputs) {
            (disk.note, disk.mark) = (note.clone(), Self::STORES_MARK.then(|| it.mark.clone()));
        }
        Ok(())
    }

    async fn delete(&self, (): &(), _: &Thing<String>, live: &Live) -> Result<()> {
        self.0.0.lock().disks.retain(|disk| disk.id != live.outputs);
        Ok(())
    }
}
