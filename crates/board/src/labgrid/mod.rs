//! Boards from a labgrid coordinator.
//!
//! A place is held around the board's own lease, and also while the board is down, since its power switch needs that.
//! A board that is chosen by tags stands for several places; each becomes a board called `BOARD@PLACE`, so that results
//! and host keys belong to one physical device.

mod client;
mod hold;

use super::ssh::{self, HostKeys};
use super::{Access, Power, Shell};
use boardrig_core::{Error, Result, TaskContext, locked, text};
use boardrig_recipe::{At, Labgrid, ShortOr};
use client::{Client, Listed, Resources};
pub(super) use hold::Hold;
use std::time::{Duration, Instant};

struct Switch(Client, String);

impl Power for Switch {
    fn switch(&self, on: bool, ctx: &TaskContext) -> Result<()> {
        self.0.call(&["-p", &self.1, "power", if on { "on" } else { "off" }], ctx).map(drop)
    }
}

/// Who keeps all these places from being used, if anyone does.
fn rivals(places: &[Listed]) -> Option<String> {
    let user = |place: &Listed| place.acquired.clone().or(place.is_reserved.then(|| "a reservation".to_owned()));
    let all: Option<Vec<String>> =
        places.iter().map(|place| Some(format!("{} (labgrid place {})", user(place)?, place.name))).collect();
    all.map(text::list)
}

impl Access {
    /// The one place that this board is, if that is settled.
    fn place(&self) -> Option<&str> {
        self.name.split_once('@').map(|(_, place)| place).or(self.board.labgrid.as_ref()?.place.as_deref())
    }

    pub(super) fn filters(&self, stated: &Labgrid) -> Vec<String> {
        let tags = stated.tags.iter().map(|(tag, value)| format!("{tag}={value}"));
        tags.chain(self.place().map(|place| format!("name={place}"))).collect()
    }

    fn matching(&self, stated: &At<Labgrid>, client: &Client, ctx: &TaskContext) -> Result<Vec<Listed>> {
        let mut places = client.places(ctx)?;
        let names: Vec<String> = places.iter().map(|place| place.name.clone()).collect();
        places.retain(|place| {
            self.place().is_none_or(|name| name == place.name)
                && stated.tags.iter().all(|(tag, value)| place.tags.get(tag) == Some(value))
        });
        if places.is_empty() {
            let error = Error::lab(format!(
                "labgrid at {} has no place with {}",
                client.coordinator,
                self.filters(stated).join(" ")
            ));
            let help =
                self.place().map_or("see `labgrid-client -v places`".to_owned(), |name| text::suggest(name, names));
            return Err(error.help(help).at(&stated.span));
        }
        Ok(places)
    }

    /// The names of the physical boards that this one stands for.
    pub fn members(&self, ctx: &TaskContext) -> Result<Vec<String>> {
        let Some(stated) = self.board.labgrid.as_ref().filter(|_| self.place().is_none()) else {
            return Ok(vec![self.name.clone()]);
        };
        let client = Client::new(stated)?;
        hold::sweep(&client, ctx)?;
        let mut places = self.matching(stated, &client, ctx)?;
        places.sort_by_key(|place| place.acquired.is_some() || place.is_reserved);
        Ok(places.iter().map(|place| format!("{}@{}", self.name, place.name)).collect())
    }

    /// For a labgrid board, who has it. This takes nothing.
    pub fn place_holder(&self, ctx: &TaskContext) -> Option<Result<Option<String>>> {
        let stated = self.board.labgrid.as_ref()?;
        Some(Client::new(stated).and_then(|client| self.matching(stated, &client, ctx)).map(|places| rivals(&places)))
    }

    /// For a labgrid board, gives back what this user's crashed runs left at its coordinator, and says how many did.
    pub fn sweep_places(&self, ctx: &TaskContext) -> Option<Result<usize>> {
        Some(Client::new(self.board.labgrid.as_ref()?).and_then(|client| hold::sweep(&client, ctx)))
    }

    /// Takes the board's labgrid place, if it is one, or else keeps our turn in the queue and returns who has it.
    pub fn try_occupy(&self, ctx: &TaskContext) -> Result<Option<String>> {
        let Some(stated) = &self.board.labgrid else { return Ok(None) };
        let mut slot = locked(&self.hold);
        // An error drops the hold, which gives back whatever it had.
        let mut hold = match slot.take() {
            Some(hold) => hold,
            None => {
                let client = Client::new(stated)?;
                ctx.status(format!("reserving {} from labgrid", self.name));
                hold::sweep(&client, ctx)?;
                Hold::reserve(client, &self.filters(stated), ctx)?
            }
        };
        if hold.acquired.is_none() {
            if let Some(place) = hold.allocated()? {
                hold.client.call(&["-p", &place, "acquire"], ctx)?;
                let resources =
                    client::resources(&hold.client.call(&["-p", &place, "show"], ctx)?).ok_or_else(|| {
                        Error::lab(format!("labgrid place {place} has no NetworkService"))
                            .help("export the board's SSH address as one")
                    })?;
                resources.password.iter().for_each(|password| ctx.log.hide(password));
                (hold.acquired, hold.rival) = (Some((place, resources)), None);
            } else if hold.rival.is_none() {
                let rivals = rivals(&self.matching(stated, &hold.client, ctx)?);
                hold.rival = Some(rivals.unwrap_or_else(|| "another labgrid user".to_owned()));
            }
        }
        Ok(slot.insert(hold).rival.clone())
    }

    /// Takes the place, waiting for it at most `wait`.
    pub fn occupy(&self, wait: Option<Duration>, ctx: &TaskContext) -> Result<()> {
        let (start, mut waiter) = (Instant::now(), super::Waiter::default());
        while let Some(holder) = self.try_occupy(ctx)? {
            if wait.is_some_and(|wait| start.elapsed() >= wait) {
                self.vacate();
                return Err(Error::lab(format!("board {} is held by {holder}", self.name)));
            }
            waiter.tell(&self.name, &holder, ctx);
            ctx.cancel.sleep(Duration::from_millis(200))?;
        }
        Ok(())
    }

    /// Gives the place back, or leaves the queue for it. Dropping the last copy of this value does the same.
    pub fn vacate(&self) {
        drop(locked(&self.hold).take());
    }

    fn occupied(&self) -> Option<(Client, String, Resources)> {
        let slot = locked(&self.hold);
        let (place, resources) = slot.as_ref()?.acquired.clone()?;
        Some((slot.as_ref()?.client.clone(), place, resources))
    }

    pub(super) fn place_power(&self) -> Option<Box<dyn Power>> {
        let (client, place, _) = self.occupied().filter(|(.., resources)| resources.has_power)?;
        Some(Box::new(Switch(client, place)))
    }

    /// Lets a user's command run `labgrid-client` on the place that is held.
    pub(super) fn lend_place(&self, command: &mut std::process::Command) {
        if let Some((client, place, _)) = self.occupied() {
            client.impersonate(command);
            let inherited = std::env::var_os("PATH").unwrap_or_default();
            let folders = std::env::split_paths(&inherited).chain(client.program.parent().map(Into::into));
            command.env("LG_PLACE", place).env("PATH", std::env::join_paths(folders).unwrap_or(inherited));
        }
    }

    pub(super) fn place_shell(&self, stated: &Labgrid, ctx: &TaskContext) -> Result<Box<dyn Shell>> {
        self.occupy(Some(Duration::ZERO), ctx)?;
        let (_, place, resources) = self.occupied().ok_or_else(|| Error::lab("its labgrid place was given back"))?;
        let mut server = stated.ssh.clone().unwrap_or_default();
        let proxy = resources.proxy.or_else(|| std::env::var("LG_PROXY").ok().filter(|proxy| !proxy.is_empty()));
        server.host = resources.address;
        server.port = server.port.or(resources.port);
        server.user = server.user.or(resources.user);
        server.jump = server.jump.or(proxy.map(ShortOr::Short));
        server.known_password = resources.password;
        let mut keys = self.host_keys.clone();
        if self.place().is_none() {
            keys = HostKeys::of(&format!("{}@{place}", self.name), &self.state_dir);
            keys.renew = self.host_keys.renew;
        }
        ssh::shell(&server, &keys, ctx)
    }
}
