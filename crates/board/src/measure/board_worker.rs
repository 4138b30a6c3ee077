//! One thread for each board: it gets the board, keeps it at work, and gets it back when it is lost.

use super::interleaving::{Interleaving, Upset};
use super::leased_board::LeasedBoard;
use super::request::{Request, crashed, failure};
use super::roster::{Next, Roster};
use super::{Device, Options};
use crate::{Access, Recording, Session, Waiter};
use boardrig_core::{Class, Error, Result, TaskContext, fs, text};
use boardrig_image::Built;
use boardrig_recipe::file_name;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A board without work keeps its lease this long, in case a conversion is about to finish.
const LINGER: Duration = Duration::from_secs(3);
/// A board is taken out of the run when it is lost this often without finishing anything.
const MAX_STRIKES: u32 = 3;
/// How long work waits for its baseline's board while another run holds that and a sibling is free.
const LOYALTY: Duration = Duration::from_secs(300);
/// Without `boot_timeout`, how long a board gets to answer: after a power cycle; when it was lost and has no power
/// switch; and when it has not answered yet in this run.
const AFTER_POWER: Duration = Duration::from_secs(120);
const AFTER_LOSS: Duration = Duration::from_secs(30);
const AT_FIRST: Duration = Duration::from_secs(1);

pub struct BoardWorker {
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
    In(Box<LeasedBoard>),
    /// With the session on which to ask again, unless it is held in labgrid, and who holds it.
    Held(Option<Box<Session>>, String),
    Silent(Error),
}

impl BoardWorker {
    pub fn new(roster: Arc<Roster>, seat: usize, device: Arc<Device>, options: Arc<Options>) -> BoardWorker {
        let access = Access::new(&device.name, device.board.clone(), &options.state_dir);
        let changed = options.state_dir.join("changed-boards").join(file_name(device.name.clone()));
        BoardWorker {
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
        let (mut leased, mut ctx): (Option<Box<LeasedBoard>>, _) = (None, TaskContext::default());
        loop {
            if leased.is_none() {
                self.access.vacate();
            }
            let request = match self.roster.next(self.seat, leased.is_some().then_some(LINGER)) {
                Next::Work(request) => request,
                idle => {
                    if let Some(Err(loss)) = leased.take().map(|leased| self.close(*leased)) {
                        self.was_lost = true;
                        leased = self.regain(Entry::Silent(loss), &ctx)?;
                    } else if matches!(idle, Next::Closing) {
                        return self.revisit();
                    }
                    continue;
                }
            };
            ctx = request.ctx.clone();
            self.make_way(&request, &mut leased);
            let mut current = match leased.take().map_or_else(|| self.enter(None, &ctx), |leased| Ok(Entry::In(leased)))
            {
                Ok(Entry::In(leased)) => leased,
                other => {
                    let is_held = matches!(other, Ok(Entry::Held(..)));
                    self.roster.set_away(self.seat, Instant::now() + if is_held { LOYALTY } else { Duration::ZERO });
                    self.roster.put_back([request]);
                    leased = self.regain(other.inspect_err(|error| self.report_out(error, &ctx))?, &ctx)?;
                    continue;
                }
            };
            if let Some(why) = self.wrong_image(&current, &ctx) {
                leased = self.change_image(current, request, why, &ctx)?;
                continue;
            }
            self.is_flashed = false;
            let mut shift =
                Interleaving { roster: &self.roster, seat: self.seat, leased: &mut current, has_finished: false };
            let worked = shift.work(request);
            self.strikes = if shift.has_finished { 0 } else { self.strikes };
            leased = match worked {
                Ok(()) => Some(current),
                Err(upset) => self.recover(current, upset, &ctx)?,
            };
        }
    }

    fn close(&self, leased: LeasedBoard) -> Result<()> {
        leased.close().inspect(|()| _ = std::fs::remove_file(&self.changed))
    }

    /// Leases a board that this run had no work for, if an earlier run left it changed.
    fn revisit(&mut self) -> Result<()> {
        if !self.has_answered && self.changed.exists() {
            let ctx = TaskContext::quiet(&self.options.cancel);
            if let Entry::In(leased) = self.enter(None, &ctx)? {
                self.close(*leased)?;
            }
        }
        Ok(())
    }

    /// Ends a lease that has another image or other modules than this work needs.
    fn make_way(&mut self, request: &Request, leased: &mut Option<Box<LeasedBoard>>) {
        let wanted = request.provisioning().on(self.device.recipe_name());
        if let Some(Err(_)) = leased
            .take_if(|leased| leased.fitted.as_ref().is_some_and(|fitted| *fitted != wanted))
            .map(|leased| self.close(*leased))
        {
            self.was_lost = true;
        }
        self.image = request.provisioning().images.get(self.device.recipe_name()).cloned();
        self.image.iter().for_each(|image| self.access.insert(image.clone()));
    }

    /// Why the board does not count as running the image that is needed.
    fn wrong_image(&self, leased: &LeasedBoard, ctx: &TaskContext) -> Option<Result<String>> {
        // An emulated board has just booted it, even if it has no root filesystem to say so.
        let image = self.image.as_ref().filter(|_| leased.fitted.is_none() && self.device.board.qemu.is_none())?;
        leased.session.lacks(&image.identity, ctx).transpose()
    }

    fn change_image(
        &mut self,
        leased: Box<LeasedBoard>,
        request: Request,
        why: Result<String>,
        ctx: &TaskContext,
    ) -> Result<Option<Box<LeasedBoard>>> {
        match (why, self.access.flasher()) {
            (Ok(why), Ok(_)) if !self.is_flashed => {
                self.roster.set_away(self.seat, Instant::now() + LOYALTY);
                self.roster.put_back([request]);
                let _ = self.close(*leased);
                let entry = self.flash(&why, ctx).inspect_err(|error| self.report_out(error, ctx))?;
                self.regain(entry, ctx)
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
                let _ = self.close(*leased);
                Ok(None)
            }
        }
    }

    fn flash(&mut self, why: &str, ctx: &TaskContext) -> Result<Entry> {
        if let Some(image) = &self.image {
            ctx.info(format!("{why}: flashing it"));
            self.is_flashed = true;
            self.access.flash(&image.source(ctx)?, Some(&image.identity), ctx)?;
        }
        self.enter(None, ctx)
    }

    fn recover(
        &mut self,
        leased: Box<LeasedBoard>,
        upset: Upset,
        ctx: &TaskContext,
    ) -> Result<Option<Box<LeasedBoard>>> {
        match upset {
            // A new lease applies the settings again.
            Upset::Rebooted => {
                let _ = self.close(*leased);
                Ok(None)
            }
            Upset::Unfit(error) => {
                self.roster.set_out(self.seat, error.clone());
                self.report_out(&error, ctx);
                let _ = self.close(*leased);
                Err(error)
            }
            Upset::Lost(loss, is_repeat) => {
                drop(leased);
                ctx.warn(&loss.message);
                self.was_lost = true;
                self.strikes += u32::from(!is_repeat);
                if self.strikes < MAX_STRIKES {
                    let entry = self.enter(None, ctx).inspect_err(|error| self.report_out(error, ctx))?;
                    return self.regain(entry, ctx);
                }
                let error = Error::lab(format!("board {} was lost {MAX_STRIKES} times in a row", self.device.name))
                    .help("look at its power supply, its network and its console");
                self.roster.set_out(self.seat, error.clone());
                self.report_out(&error, ctx);
                // Leasing it once more is what cleans it.
                if let Ok(Some(leased)) = self.regain(Entry::Silent(loss), ctx) {
                    let _ = self.close(*leased);
                }
                Err(error)
            }
        }
    }

    fn report_out(&self, error: &Error, ctx: &TaskContext) {
        if error.class != Class::Cancelled {
            let cause = error.message.lines().next().unwrap_or_default();
            ctx.warn(format!("board {} takes no more work in this run: {cause}", self.device.name));
        }
    }

    /// Connects, unless there is a session, and tries once for the lease. An error is one that waiting would not mend.
    fn enter(&mut self, session: Option<Box<Session>>, ctx: &TaskContext) -> Result<Entry> {
        if let Some(holder) = self.access.try_occupy(ctx)? {
            return Ok(Entry::Held(None, holder));
        }
        if self.console.is_none() && !self.has_answered {
            self.console =
                self.access.record_console().inspect_err(|error| ctx.warn(&error.message)).unwrap_or_default();
        }
        ctx.status(format!("connecting to {}", self.device.name));
        let mut session = match session.map_or_else(|| self.access.reach(ctx), |session| Ok(*session)) {
            Ok(session) => session,
            Err(unreached) if unreached.lasting => return Err(unreached.error),
            Err(unreached) => return ctx.cancel.check().map(|()| Entry::Silent(unreached.error)),
        };
        self.has_answered = true;
        let holder = session.try_lease(&self.options.run, ctx);
        let leased = holder.and_then(|holder| {
            if holder.is_none() { LeasedBoard::undo_leftovers(&session, ctx).map(|()| None) } else { Ok(holder) }
        });
        match leased {
            Ok(None) => {
                self.was_lost = false;
                if !self.device.board_type.settings.is_empty() || self.device.board_type.teardown.is_some() {
                    let _ = fs::with_parents(&self.changed, || std::fs::write(&self.changed, ""));
                }
                Ok(Entry::In(Box::new(LeasedBoard::new(session, self.device.clone(), ctx))))
            }
            Ok(Some(holder)) => Ok(Entry::Held(Some(Box::new(session)), holder)),
            Err(error) => session.lost().map(Entry::Silent).ok_or(error),
        }
    }

    /// Goes on until the board is ours, or is needed no longer.
    fn regain(&mut self, mut entry: Entry, ctx: &TaskContext) -> Result<Option<Box<LeasedBoard>>> {
        let mut revivals = 0;
        loop {
            let next = match entry {
                Entry::In(leased) => return Ok(Some(leased)),
                Entry::Held(session, holder) => self.queue_up(session, holder, ctx),
                Entry::Silent(error) if revivals == MAX_STRIKES => Err(error),
                Entry::Silent(error) => {
                    self.roster.set_away(self.seat, Instant::now());
                    revivals += 1;
                    self.revive(error, ctx)
                }
            };
            entry = match next.inspect_err(|error| self.report_out(error, ctx))? {
                Some(entry) => entry,
                None => {
                    self.access.vacate();
                    let Some(ctx) = self.roster.await_wanted(self.seat) else { return Ok(None) };
                    self.enter(None, &ctx)?
                }
            };
        }
    }

    /// Waits for another run's lease to end. `None` if the board is not needed any more, or `--wait` is over.
    fn queue_up(
        &mut self,
        mut session: Option<Box<Session>>,
        mut holder: String,
        ctx: &TaskContext,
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
            let Some(waiter) = self.roster.wanted(self.seat).or(is_ours.then(|| ctx.clone())) else {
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
    fn revive(&mut self, mut error: Error, ctx: &TaskContext) -> Result<Option<Entry>> {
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
                ctx.warn(format!("power-cycling board {}", self.device.name));
                self.access.power_cycle(ctx).map_err(|cause| cause.during(&error))?;
            }
            let start = Instant::now();
            while start.elapsed() < limit {
                if !is_owed && self.roster.wanted(self.seat).is_none() && self.roster.is_closing() {
                    return Ok(None);
                }
                self.options
                    .cancel
                    .sleep((start.elapsed() / 10).clamp(Duration::from_millis(300), Duration::from_secs(2)))?;
                match self.enter(None, ctx)? {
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
            return self.flash(&error.message, ctx).map(Some);
        }
        if self.has_answered && self.changed.exists() {
            ctx.warn(format!(
                "board {} may still have this run's settings; it is put back when it is next used",
                self.device.name
            ));
        }
        Err(error)
    }
}
