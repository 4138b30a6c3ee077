//! Boards from a labgrid coordinator, as a transport: reserve a place, then use SSH to the address that it exports.
//!
//! A place is held around the board's own lease, and also while the board is down, since its power switch needs that.
//! A board that is chosen by tags stands for several places; each becomes a board called `BOARD@PLACE`, so that results
//! and host keys belong to one physical device. `client` runs `labgrid-client`, and `reservation` sees to it that a
//! place is always given back.

mod client;
mod reservation;

use super::{Connection, Transport, ssh};
use crate::Access;
use crate::session::Holder;
use boardrig_core::{Error, Result, TaskContext, locked, text};
use boardrig_recipe::{At, Labgrid, ShortOr};
use client::{Client, ListedPlace, Resources};
use reservation::Reservation;
use std::sync::Mutex;
use std::time::Duration;

/// A board's `labgrid:`, and our reservation while we hold the place or wait for it.
pub struct Place {
    board: String,
    stated: At<Labgrid>,
    reservation: Mutex<Option<Reservation>>,
}

/// A place that is ours, with the client that acts as its holder.
#[derive(Clone)]
pub struct Acquired {
    client: Client,
    name: String,
    pub resources: Resources,
}

impl Transport for Place {
    fn address(&self) -> String {
        format!("labgrid {}", self.filters().join(" "))
    }

    fn connect(&self, access: &Access, ctx: &TaskContext) -> Result<Box<dyn Connection>> {
        access.occupy(Some(Duration::ZERO), ctx)?;
        let acquired = self.acquired().ok_or_else(|| Error::lab("its labgrid place was given back"))?;
        let resources = acquired.resources;
        let mut server = self.stated.ssh.clone().unwrap_or_default();
        server.host = resources.address;
        server.port = server.port.or(resources.port);
        server.user = server.user.or(resources.user);
        server.jump = server.jump.or(resources.proxy.or(client::variable("LG_PROXY")).map(ShortOr::Short));
        server.known_password = resources.password;
        let keys = if self.name().is_some() { &access.host_keys } else { &access.host_keys.of_place(&acquired.name) };
        ssh::connect(&server, keys, ctx)
    }

    fn place(&self) -> Option<&Place> {
        Some(self)
    }
}

impl Place {
    pub(super) fn new(board: &str, stated: &At<Labgrid>) -> Place {
        Place { board: board.to_owned(), stated: stated.clone(), reservation: Mutex::default() }
    }

    /// The one place that the board is, if that is settled.
    pub(crate) fn name(&self) -> Option<&str> {
        self.board.split_once('@').map(|(_, place)| place).or(self.stated.place.as_deref())
    }

    fn filters(&self) -> Vec<String> {
        let tags = self.stated.tags.iter().map(|(tag, value)| format!("{tag}={value}"));
        tags.chain(self.name().map(|place| format!("name={place}"))).collect()
    }

    /// The coordinator's places that fit the recipe; at least one.
    fn matching(&self, client: &Client, ctx: &TaskContext) -> Result<Vec<ListedPlace>> {
        let (matching, others): (Vec<_>, Vec<_>) = client.places(ctx)?.into_iter().partition(|place| {
            self.name().is_none_or(|name| name == place.name)
                && self.stated.tags.iter().all(|(tag, value)| place.tags.get(tag) == Some(value))
        });
        if !matching.is_empty() {
            return Ok(matching);
        }
        let message = format!("labgrid at {} has no place with {}", client.coordinator, self.filters().join(" "));
        let names = others.iter().map(|place| &place.name);
        let help = self.name().map_or("see `labgrid-client -v places`".to_owned(), |name| text::suggest(name, names));
        Err(Error::lab(message).help(help).at(&self.stated.span))
    }

    /// A board's name for each matching place, the free ones first.
    pub(crate) fn members(&self, ctx: &TaskContext) -> Result<Vec<String>> {
        self.sweep(ctx)?;
        let mut places = self.matching(&Client::new(&self.stated)?, ctx)?;
        places.sort_by_key(|place| place.holder.is_some());
        Ok(places.iter().map(|place| format!("{}@{}", self.board, place.name)).collect())
    }

    /// Who holds the matching places, unless one of them is free. This reserves nothing.
    pub fn holder(&self, ctx: &TaskContext) -> Result<Option<String>> {
        let places = self.matching(&Client::new(&self.stated)?, ctx)?;
        let holders =
            places.iter().map(|place| Some(format!("{} (labgrid place {})", place.holder.as_ref()?, place.name)));
        Ok(holders.collect::<Option<Vec<_>>>().map(text::list))
    }

    /// Gives back what this user's crashed runs left at the coordinator, and returns how many such runs there were.
    pub fn sweep(&self, ctx: &TaskContext) -> Result<usize> {
        reservation::sweep(&Client::new(&self.stated)?, ctx)
    }

    /// Takes the place, or else keeps our turn in the queue and returns who has it.
    pub(crate) fn try_acquire(&self, ctx: &TaskContext) -> Result<Option<Holder>> {
        let mut slot = locked(&self.reservation);
        // An error drops the reservation, which gives back whatever it had.
        let mut reservation = match slot.take() {
            Some(reservation) => reservation,
            None => {
                ctx.status(format!("reserving {} from labgrid", self.board));
                self.sweep(ctx)?;
                Reservation::new(Client::new(&self.stated)?, &self.filters(), ctx)?
            }
        };
        if reservation.acquired.is_none() {
            if let Some(name) = reservation.allocated()? {
                reservation.acquired = Some(Acquired::new(reservation.client.clone(), name, ctx)?);
                reservation.blocked_by = None;
            } else if reservation.blocked_by.is_none() {
                reservation.blocked_by = self.holder(ctx)?.or(Some("another labgrid user".to_owned()));
            }
        }
        Ok(slot.insert(reservation).blocked_by.clone().map(Holder::Other))
    }

    /// Gives the place back, or leaves the queue for it. Dropping this value does the same.
    pub(crate) fn release(&self) {
        drop(locked(&self.reservation).take());
    }

    /// The place, while it is ours.
    pub(crate) fn acquired(&self) -> Option<Acquired> {
        locked(&self.reservation).as_ref()?.acquired.clone()
    }
}

impl Acquired {
    fn new(client: Client, name: String, ctx: &TaskContext) -> Result<Acquired> {
        client.call(&["-p", &name, "acquire"], ctx)?;
        let Some(resources) = client::resources(&client.call(&["-p", &name, "show"], ctx)?) else {
            let error = Error::lab(format!("labgrid place {name} has no NetworkService"));
            return Err(error.help("export the board's SSH address as one"));
        };
        if let Some(password) = &resources.password {
            ctx.log.hide(password);
        }
        Ok(Acquired { client, name, resources })
    }

    /// Uses the power switch that the place exports.
    pub fn switch_power(&self, on: bool, ctx: &TaskContext) -> Result<()> {
        self.client.call(&["-p", &self.name, "power", if on { "on" } else { "off" }], ctx).map(drop)
    }

    /// Lets a user's command run `labgrid-client` on this place.
    pub fn share_with(&self, command: &mut std::process::Command) {
        self.client.impersonate(command);
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&inherited).chain(self.client.program.parent().map(Into::into));
        command.env("LG_PLACE", &self.name).env("PATH", std::env::join_paths(folders).unwrap_or(inherited));
    }
}
