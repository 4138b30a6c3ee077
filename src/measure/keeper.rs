//! One thread for each board: it gets the board, keeps it at work, and gets it back when it is lost.

use super::request::{Request, crashed, failure};
use super::roster::{Next, Roster};
use super::shift::{Shift, Upset};
use super::station::Station;
use super::{Device, Options};
use crate::base::{Class, Error, Monitor, Result, fs, text};
use crate::board::{Access, Recording, Session, Waiter};
use crate::image::Built;
use crate::recipe::file_name;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A board without work keeps its lease this long, in case a conversion is about to finish.
const LINGER: Duration = Duration::from_secs(3);
/// A board is taken out of the run when it is lost this often without finishing anything.
const MOST_STRIKES: u32 = 3;
/// How long work waits for its baseline's board while another run holds that and a sibling is free.
const LOYALTY: Duration = Duration::from_secs(300);
/// Without `boot_timeout`, how long a board gets to answer: after a power cycle; when it was lost and has no power
/// switch; and when it has not answered yet in this run.
const AFTER_POWER: Duration = Duration::from_secs(120);
const AFTER_LOSS: Duration = Duration::from_secs(30);
const AT_FIRST: Duration = Duration::from_secs(1);

pub struct Keeper {
    roster: Arc<Roster>,
    seat: usize,
    device: Arc<Device>,
    options: Arc<Options>,
    access: Access,
    console: Option<Recording>,
    /// The image that the latest work needs.
    image: Option<Arc<Built>>,
    /// Whether it was flashed for that work, so that flashing again would not help.
    is_flashed: bool,
    has_answered: bool,
    strikes: u32,
    was_lost: bool,
    /// A file that exists from when a board that has settings is leased until it is known to be as it was. Such a board
    /// is worth getting back even without work for it, also for a later run.
    changed: PathBuf,
}

/// What came of one try to get the board.
enum Entry {
    In(Box<Station>),
    /// With the session on which to ask again, unless it is held in labgrid, and who holds it.
    Held(Option<Box<Session>>, String),
    Silent(Error),
}

impl Keeper {
    pub fn new(roster: Arc<Roster>, seat: usize, device: Arc<Device>, options: Arc<Options>) -> Keeper {
        let access = Access::new(&device.name, device.board.clone(), &options.state_dir);
        let changed = options.state_dir.join("changed-boards").join(file_name(device.name.clone()));
        Keeper {
            roster,
            seat,
            device,
            options,
            access,
            console: None,
            image: None,
            is_flashed: false,
            has_answered: false,
            strikes: 0,
            was_lost: false,
            changed,
        }
    }

    pub fn run(mut self) {
        let ended = catch_unwind(AssertUnwindSafe(|| self.serve())).unwrap_or_else(|_| Err(crashed()));
        if let Err(error) = ended {
            self.roster.set_out(self.seat, error);
        }
    }

    /// An error takes the board out of the run.
    fn serve(&mut self) -> Result<()> {
        let (mut station, mut monitor): (Option<Box<Station>>, _) = (None, Monitor::default());
        loop {
            if station.is_none() {
                self.access.vacate();
            }
            let request = match self.roster.next(self.seat, station.is_some().then_some(LINGER)) {
                Next::Work(request) => request,
                idle => {
                    if let Some(Err(loss)) = station.take().map(|station| self.close(*station)) {
                        self.was_lost = true;
                        station = self.regain(Entry::Silent(loss), &monitor)?;
                    } else if matches!(idle, Next::Closing) {
                        return self.revisit();
                    }
                    continue;
                }
            };
            monitor = request.monitor.clone();
            self.make_way(&request, &mut station);
            let mut current = match station
                .take()
                .map_or_else(|| self.enter(None, &monitor), |station| Ok(Entry::In(station)))
            {
                Ok(Entry::In(station)) => station,
                other => {
                    let is_held = matches!(other, Ok(Entry::Held(..)));
                    self.roster.set_away(self.seat, Instant::now() + if is_held { LOYALTY } else { Duration::ZERO });
                    self.roster.put_back([request]);
                    station = self.regain(other.inspect_err(|error| self.report_out(error, &monitor))?, &monitor)?;
                    continue;
                }
            };
            if let Some(why) = self.wrong_image(&current, &monitor) {
                station = self.change_image(current, request, why, &monitor)?;
                continue;
            }
            self.is_flashed = false;
            let mut shift = Shift { roster: &self.roster, seat: self.seat, station: &mut current, has_finished: false };
            let worked = shift.work(request);
            self.strikes = if shift.has_finished { 0 } else { self.strikes };
            station = match worked {
                Ok(()) => Some(current),
                Err(upset) => self.recover(current, upset, &monitor)?,
            };
        }
    }

    fn close(&self, station: Station) -> Result<()> {
        station.close().inspect(|()| _ = std::fs::remove_file(&self.changed))
    }

    /// Leases a board that this run had no work for, if an earlier run left it changed.
    fn revisit(&mut self) -> Result<()> {
        if !self.has_answered && self.changed.exists() {
            let monitor = Monitor::quiet(&self.options.cancel);
            if let Entry::In(station) = self.enter(None, &monitor)? {
                self.close(*station)?;
            }
        }
        Ok(())
    }

    /// Ends a lease that has another image or other modules than this work needs.
    fn make_way(&mut self, request: &Request, station: &mut Option<Box<Station>>) {
        let wanted = request.fitting().on(self.device.recipe_name());
        if let Some(Err(_)) = station
            .take_if(|station| station.fitted.as_ref().is_some_and(|fitted| *fitted != wanted))
            .map(|station| self.close(*station))
        {
            self.was_lost = true;
        }
        self.image = request.fitting().images.get(self.device.recipe_name()).cloned();
        self.image.iter().for_each(|image| self.access.insert(image.clone()));
    }

    /// Why the board does not count as running the image that is needed.
    fn wrong_image(&self, station: &Station, monitor: &Monitor) -> Option<Result<String>> {
        // An emulated board has just booted it, even if it has no root filesystem to say so.
        let image = self.image.as_ref().filter(|_| station.fitted.is_none() && self.device.board.qemu.is_none())?;
        station.session.lacks(&image.identity, monitor).transpose()
    }

    fn change_image(
        &mut self,
        station: Box<Station>,
        request: Request,
        why: Result<String>,
        monitor: &Monitor,
    ) -> Result<Option<Box<Station>>> {
        match (why, self.access.flasher()) {
            (Ok(why), Ok(_)) if !self.is_flashed => {
                self.roster.set_away(self.seat, Instant::now() + LOYALTY);
                self.roster.put_back([request]);
                let _ = self.close(*station);
                let entry = self.flash(&why, monitor).inspect_err(|error| self.report_out(error, monitor))?;
                self.regain(entry, monitor)
            }
            (why, flasher) => {
                let error = match (why, flasher) {
                    (Ok(why), Err(_)) => Error::lab(format!("{why}, and has no flasher"))
                        .help("give the board `flash:`, or write its card with `boardrig flash IMAGE --to DEVICE`"),
                    (Ok(why), Ok(_)) => {
                        self.is_flashed = false;
                        Error::lab(format!("{why}, although it has just been flashed"))
                    }
                    (Err(error), _) => error,
                };
                self.roster.refuse(self.seat, request, failure(Some(&self.device), &error));
                let _ = self.close(*station);
                Ok(None)
            }
        }
    }

    fn flash(&mut self, why: &str, monitor: &Monitor) -> Result<Entry> {
        if let Some(image) = &self.image {
            monitor.info(format!("{why}: flashing it"));
            self.is_flashed = true;
            self.access.flash(&image.source(monitor)?, Some(&image.identity), monitor)?;
        }
        self.enter(None, monitor)
    }

    fn recover(&mut self, station: Box<Station>, upset: Upset, monitor: &Monitor) -> Result<Option<Box<Station>>> {
        match upset {
            // A new lease applies the settings again.
            Upset::Rebooted => {
                let _ = self.close(*station);
                Ok(None)
            }
            Upset::Unfit(error) => {
                self.roster.set_out(self.seat, error.clone());
                self.report_out(&error, monitor);
                let _ = self.close(*station);
                Err(error)
            }
            Upset::Lost(loss, is_repeat) => {
                drop(station);
                monitor.warn(&loss.message);
                self.was_lost = true;
                self.strikes += u32::from(!is_repeat);
                if self.strikes < MOST_STRIKES {
                    let entry = self.enter(None, monitor).inspect_err(|error| self.report_out(error, monitor))?;
                    return self.regain(entry, monitor);
                }
                let error = Error::lab(format!("board {} was lost {MOST_STRIKES} times in a row", self.device.name))
                    .help("look at its power supply, its network and its console");
                self.roster.set_out(self.seat, error.clone());
                self.report_out(&error, monitor);
                // Leasing it once more is what cleans it.
                if let Ok(Some(station)) = self.regain(Entry::Silent(loss), monitor) {
                    let _ = self.close(*station);
                }
                Err(error)
            }
        }
    }

    fn report_out(&self, error: &Error, monitor: &Monitor) {
        if error.class != Class::Cancelled {
            let cause = error.message.lines().next().unwrap_or_default();
            monitor.warn(format!("board {} takes no more work in this run: {cause}", self.device.name));
        }
    }

    /// Connects, unless there is a session, and tries once for the lease. An error is one that waiting would not mend.
    fn enter(&mut self, session: Option<Box<Session>>, monitor: &Monitor) -> Result<Entry> {
        if let Some(holder) = self.access.try_occupy(monitor)? {
            return Ok(Entry::Held(None, holder));
        }
        if self.console.is_none() && !self.has_answered {
            self.console =
                self.access.record_console().inspect_err(|error| monitor.warn(&error.message)).unwrap_or_default();
        }
        monitor.status(format!("connecting to {}", self.device.name));
        let mut session = match session.map_or_else(|| self.access.reach(monitor), |session| Ok(*session)) {
            Ok(session) => session,
            Err(unreached) if unreached.lasting => return Err(unreached.error),
            Err(unreached) => return monitor.cancel.check().map(|()| Entry::Silent(unreached.error)),
        };
        self.has_answered = true;
        let holder = session.try_lease(&self.options.run, monitor);
        let leased = holder.and_then(|holder| {
            if holder.is_none() { Station::undo_leftovers(&session, monitor).map(|()| None) } else { Ok(holder) }
        });
        match leased {
            Ok(None) => {
                self.was_lost = false;
                if !self.device.board_type.settings.is_empty() || self.device.board_type.teardown.is_some() {
                    let _ = fs::with_parents(&self.changed, || std::fs::write(&self.changed, ""));
                }
                Ok(Entry::In(Box::new(Station::new(session, self.device.clone(), monitor))))
            }
            Ok(Some(holder)) => Ok(Entry::Held(Some(Box::new(session)), holder)),
            Err(error) => session.lost().map(Entry::Silent).ok_or(error),
        }
    }

    /// Goes on until the board is ours, or is needed no longer.
    fn regain(&mut self, mut entry: Entry, monitor: &Monitor) -> Result<Option<Box<Station>>> {
        let mut revivals = 0;
        loop {
            let next = match entry {
                Entry::In(station) => return Ok(Some(station)),
                Entry::Held(session, holder) => self.queue_up(session, holder, monitor),
                Entry::Silent(error) if revivals == MOST_STRIKES => Err(error),
                Entry::Silent(error) => {
                    self.roster.set_away(self.seat, Instant::now());
                    revivals += 1;
                    self.revive(error, monitor)
                }
            };
            entry = match next.inspect_err(|error| self.report_out(error, monitor))? {
                Some(entry) => entry,
                None => {
                    self.access.vacate();
                    let Some(monitor) = self.roster.await_wanted(self.seat) else { return Ok(None) };
                    self.enter(None, &monitor)?
                }
            };
        }
    }

    /// Waits for another run's lease to end. `None` if the board is not needed any more, or `--wait` is over.
    fn queue_up(
        &mut self,
        mut session: Option<Box<Session>>,
        mut holder: String,
        monitor: &Monitor,
    ) -> Result<Option<Entry>> {
        let (start, name) = (Instant::now(), self.device.name.clone());
        let mut waiting = Waiter::default();
        loop {
            // The lease that we lost ends by itself, and no `--wait` applies to it.
            let is_ours =
                (self.was_lost || self.changed.exists()) && holder.contains(&format!("run {}", self.options.run));
            let limit = if is_ours { Some(AFTER_POWER) } else { self.options.wait };
            self.roster
                .set_away(self.seat, start + if is_ours { AFTER_POWER } else { LOYALTY.min(limit.unwrap_or(LOYALTY)) });
            let Some(waiter) = self.roster.wanted(self.seat).or(is_ours.then(|| monitor.clone())) else {
                return Ok(None);
            };
            let left = limit.map_or(Duration::MAX, |limit| limit.saturating_sub(start.elapsed()));
            if left.is_zero() {
                self.roster.refuse_all(self.seat, &Waiter::give_up(&name, &holder));
                return Ok(None);
            }
            if !is_ours {
                waiting.tell(&name, &holder, &waiter);
            }
            self.options.cancel.sleep(left.min(Duration::from_millis(fastrand::u64(300..700))))?;
            match self.enter(session, &waiter)? {
                Entry::Held(again, by) => (session, holder) = (again, by),
                other => return Ok(Some(other)),
            }
        }
    }

    /// Waits for a silent board to answer, after a power cycle if it has a switch. `None` if it is not needed for now.
    fn revive(&mut self, mut error: Error, monitor: &Monitor) -> Result<Option<Entry>> {
        let stated = self.device.board.boot_timeout.map(|limit| limit.0);
        let has_power = self.access.has_power();
        let is_owed = self.changed.exists() || has_power && self.was_lost;
        let unaided = match (has_power, self.has_answered) {
            (false, true) => stated.unwrap_or(AFTER_LOSS),
            (false, false) => stated.unwrap_or(AT_FIRST),
            (true, _) => AT_FIRST,
        };
        let stages = [(false, unaided)].into_iter().chain(has_power.then_some((true, stated.unwrap_or(AFTER_POWER))));
        for (cycles, limit) in stages {
            if cycles {
                monitor.warn(format!("power-cycling board {}", self.device.name));
                self.access.power_cycle(monitor).map_err(|cause| cause.during(&error))?;
            }
            let start = Instant::now();
            while start.elapsed() < limit {
                if !is_owed && self.roster.wanted(self.seat).is_none() && self.roster.is_closing() {
                    return Ok(None);
                }
                self.options
                    .cancel
                    .sleep((start.elapsed() / 10).clamp(Duration::from_millis(300), Duration::from_secs(2)))?;
                match self.enter(None, monitor)? {
                    Entry::Silent(latest) => error = latest,
                    other => return Ok(Some(other)),
                }
            }
            if cycles {
                error.message += &format!(", still {} after a power cycle", text::duration(limit));
            }
        }
        // Its card may be blank or broken.
        if self.image.is_some() && self.access.flasher().is_ok() && !self.is_flashed {
            return self.flash(&error.message, monitor).map(Some);
        }
        if self.has_answered && self.changed.exists() {
            monitor.warn(format!(
                "board {} may still have this run's settings; it is put back when it is next used",
                self.device.name
            ));
        }
        Err(error)
    }
}
