//! One thread for each board: it takes work from the scheduler, and keeps the board leased while there is some.
//!
//! This file serves the work, and deals with a lease that breaks under it. `acquire` gets the board: it connects, waits
//! for another run's lease, and revives a board that is silent, within the limits that `timeouts` decides. `flash` sees
//! to it that the board runs the image that the work needs.

mod acquire;
mod flash;
mod timeouts;

use super::interleaving::{Interleaving, Upset};
use super::leased_board::LeasedBoard;
use super::request::Request;
use super::{BoardSlot, Next};
use super::{Device, Options};
use crate::{Access, background::Background};
use acquire::Attempt;
use boardrig_core::{Class, Error, Result, TaskContext};
use boardrig_image::Built;
use boardrig_recipe::file_name;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use timeouts::AFFINITY_WAIT;

/// A board without work keeps its lease this long, in case a conversion is about to finish.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
/// A board is taken out of the run when it is lost this often without finishing anything.
const MAX_LOSSES: u32 = 3;

/// The board, if this worker holds its lease.
type Lease = Option<Box<LeasedBoard>>;

/// Does all the work of one board in one run.
pub struct BoardWorker {
    slot: Box<dyn BoardSlot>,
    device: Arc<Device>,
    options: Arc<Options>,
    access: Access,
    /// Records the console, from the first try to reach the board.
    console: Option<Background>,
    /// The image that the latest work needs.
    image: Option<Arc<Built>>,
    /// A file that exists from when a board that has settings is leased until it is known to be as it was. Such a board
    /// is worth getting back even without work for it, also for a later run.
    changed_marker: PathBuf,
    history: History,
}

/// What has happened to the board in this run.
#[derive(Default)]
struct History {
    has_answered: bool,
    /// It was lost, and has not been leased since.
    was_lost: bool,
    /// How often it was lost since it last finished any work.
    losses: u32,
    /// It was flashed for the latest work, so flashing again would not help.
    was_flashed: bool,
}

impl BoardWorker {
    /// Touches no board yet.
    pub fn new(slot: Box<dyn BoardSlot>, device: Arc<Device>, options: Arc<Options>) -> BoardWorker {
        let access = Access::new(&device.name, device.board.clone(), &options.state_dir);
        let changed_marker = options.state_dir.join("changed-boards").join(file_name(device.name.clone()));
        let history = History::default();
        BoardWorker { slot, device, options, access, console: None, image: None, changed_marker, history }
    }

    /// Serves until the farm closes, or the board is out of the run.
    pub fn run(mut self) {
        let ended = catch_unwind(AssertUnwindSafe(|| self.serve())).unwrap_or_else(|_| Err(Error::crashed()));
        if let Err(error) = ended {
            self.slot.set_out(error);
        }
    }

    /// An error takes the board out of the run.
    fn serve(&mut self) -> Result<()> {
        let mut lease: Lease = None;
        let mut ctx = TaskContext::default();
        loop {
            if lease.is_none() {
                self.release_place();
            }
            let next = self.slot.next(lease.is_some().then_some(IDLE_TIMEOUT));
            lease = match (next, lease) {
                (Next::Work(request), lease) => {
                    ctx = request.ctx.clone();
                    self.serve_request(*request, lease, &ctx)?
                }
                (_, Some(idle)) => match self.close(*idle) {
                    Ok(()) => None,
                    Err(loss) => {
                        self.history.was_lost = true;
                        self.acquire(Ok(Attempt::Silent(loss)), &ctx)?
                    }
                },
                (Next::Closing, None) => return self.restore_unused_board(),
                (_, None) => None,
            };
        }
    }

    /// Does the work if the board is at hand. Otherwise the work goes back for any board to take, while we get this one.
    fn serve_request(&mut self, request: Request, lease: Lease, ctx: &TaskContext) -> Result<Lease> {
        let lease = self.keep_if_suitable(lease, &request);
        self.choose_image(&request);
        let mut leased = match lease.map_or_else(|| self.try_acquire(None, ctx), |leased| Ok(Attempt::Leased(leased))) {
            Ok(Attempt::Leased(leased)) => leased,
            attempt => {
                let away = if matches!(attempt, Ok(Attempt::Held(..))) { AFFINITY_WAIT } else { Duration::ZERO };
                self.slot.set_away(Instant::now() + away);
                self.slot.put_back(vec![request]);
                return self.acquire(attempt, ctx);
            }
        };
        match self.image_mismatch(&leased, ctx) {
            Ok(None) => self.history.was_flashed = false,
            Ok(Some(mismatch)) => return self.reflash(*leased, request, &mismatch, ctx),
            Err(error) => return Ok(self.refuse(*leased, request, &error)),
        }
        let mut interleaving = Interleaving { slot: &*self.slot, leased: &mut leased, has_finished: false };
        let worked = interleaving.work(request);
        if interleaving.has_finished {
            self.history.losses = 0;
        }
        match worked {
            Ok(()) => Ok(Some(leased)),
            Err(upset) => self.recover(*leased, upset, ctx),
        }
    }

    /// Ends a lease that has another image or other modules than this work needs.
    fn keep_if_suitable(&mut self, lease: Lease, request: &Request) -> Lease {
        let leased = lease?;
        let wanted = request.provisioning().on(self.device.recipe_name());
        if leased.provisioned.as_ref().is_none_or(|provisioned| *provisioned == wanted) {
            return Some(leased);
        }
        self.history.was_lost |= self.close(*leased).is_err();
        None
    }

    /// Restores the board and ends its lease. It fails if the board was lost first.
    fn close(&self, leased: LeasedBoard) -> Result<()> {
        leased.close()?;
        let _ = std::fs::remove_file(&self.changed_marker);
        Ok(())
    }

    /// Leases a board that this run had no work for, if an earlier run left it changed.
    fn restore_unused_board(&mut self) -> Result<()> {
        if self.history.has_answered || !self.changed_marker.exists() {
            return Ok(());
        }
        match self.try_acquire(None, &TaskContext::quiet(&self.options.cancel))? {
            Attempt::Leased(leased) => self.close(*leased),
            _ => Ok(()),
        }
    }

    /// Ends a lease that cannot go on, and gets the board back if it was lost.
    fn recover(&mut self, leased: LeasedBoard, upset: Upset, ctx: &TaskContext) -> Result<Lease> {
        match upset {
            // A new lease applies the settings again.
            Upset::Rebooted => {
                let _ = self.close(leased);
                Ok(None)
            }
            Upset::Unfit(error) => {
                self.slot.set_out(error.clone());
                self.warn_out_of_run(&error, ctx);
                let _ = self.close(leased);
                Err(error)
            }
            Upset::Lost(loss, work_is_to_blame) => {
                drop(leased);
                ctx.warn(&loss.message);
                self.history.was_lost = true;
                self.history.losses += u32::from(!work_is_to_blame);
                if self.history.losses < MAX_LOSSES {
                    let attempt = self.try_acquire(None, ctx);
                    return self.acquire(attempt, ctx);
                }
                let error = Error::lab(format!("board {} was lost {MAX_LOSSES} times in a row", self.device.name))
                    .help("look at its power supply, its network and its console");
                self.slot.set_out(error.clone());
                self.warn_out_of_run(&error, ctx);
                // Leasing it once more is what cleans it.
                if let Ok(Some(leased)) = self.acquire(Ok(Attempt::Silent(loss)), ctx) {
                    let _ = self.close(*leased);
                }
                Err(error)
            }
        }
    }

    fn warn_out_of_run(&self, error: &Error, ctx: &TaskContext) {
        if error.class != Class::Cancelled {
            let cause = error.first_line();
            ctx.warn(format!("board {} takes no more work in this run: {cause}", self.device.name));
        }
    }
}
