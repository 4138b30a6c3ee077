//! Gets cells and steps onto boards.
//!
//! It turns each into a request to the scheduler, and starts a worker for each board when work first names it. So a
//! run touches no board that it has no work for.

use crate::build::{Activity, Workspace};
use crate::durations::Durations;
use crate::scheduler::{HostLock, Scheduler, Slot};
use boardrig_board::measure::{BoardWorker, Cell, Device, Extent, Options, Provisioning, Purpose, Request, Step};
use boardrig_board::{Access, DisabledBoards};
use boardrig_core::{Error, Result, TaskContext, locked};
use boardrig_exec::{BoardState, Executor, Job};
use boardrig_results::{Measurement, Status};
use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

#[derive(Clone)]
pub struct Farm(Arc<Shared>);

struct Shared {
    scheduler: Arc<Scheduler>,
    options: Arc<Options>,
    disabled: DisabledBoards,
    workers: Mutex<Vec<JoinHandle<()>>>,
    durations: OnceLock<Mutex<Durations>>,
    /// The places of each labgrid board, as they were when it was first needed.
    places: Mutex<HashMap<String, Vec<Arc<Device>>>>,
}

impl Farm {
    pub fn new(scheduler: Arc<Scheduler>, options: Options, disabled: DisabledBoards) -> Farm {
        Farm(Arc::new(Shared {
            scheduler,
            options: Arc::new(options),
            disabled,
            workers: Mutex::default(),
            durations: OnceLock::new(),
            places: Mutex::default(),
        }))
    }

    /// Returns at once. `done` is called exactly once, from any thread. Among equals, the lowest `order` goes first.
    pub fn measure(&self, cell: Cell, order: usize, done: impl FnOnce(Measurement) + Send + 'static) {
        let boards = cell.boards.clone();
        let preferred = cell.preferred.clone();
        // On one board the order makes no difference to the total.
        let has_choice = boards.len() > 1 && !matches!(cell.extent, Extent::Turn);
        let expected = if has_choice { Some(locked(self.durations()).expected(&cell.id)) } else { None };
        let farm = self.clone();
        let mut request = Request::cell(cell, move |result| {
            if expected.is_some() && result.status == Status::Measured {
                farm.note_duration(&result);
            }
            done(result);
        });
        request.claim.expected = expected;
        request.claim.order = order;
        self.request(request, &boards, preferred.as_deref());
    }

    /// Runs each job on any one of these boards.
    pub fn executor(&self, boards: Vec<Arc<Device>>, provisioning: Provisioning) -> Arc<dyn Executor> {
        Arc::new(BoardExecutor { farm: self.clone(), boards, provisioning, state: Arc::default() })
    }

    /// Once the scheduler has closed: waits until every board is as it was, and free.
    pub fn finish(&self) {
        if let Some(durations) = self.0.durations.get() {
            locked(durations).save(&self.0.options.state_dir);
        }
        for worker in std::mem::take(&mut *locked(&self.0.workers)) {
            let _ = worker.join();
        }
    }

    fn note_duration(&self, result: &Measurement) {
        let mut durations = locked(self.durations());
        durations.note(&result.id, result.seconds);
        if durations.take_revision() {
            self.0.scheduler.revise_expected(|id| durations.expected(id));
        }
    }

    fn durations(&self) -> &Mutex<Durations> {
        self.0.durations.get_or_init(|| Mutex::new(Durations::load(&self.0.options.state_dir)))
    }

    fn request(&self, request: Request, boards: &[Arc<Device>], preferred: Option<&str>) {
        let mut boards = Vec::from_iter(boards.iter().flat_map(|device| self.physical(device, &request.ctx)));
        let disabled = Vec::from_iter(boards.iter().filter_map(|device| self.0.disabled.why(&device.name)));
        boards.retain(|device| self.0.disabled.why(&device.name).is_none());
        if boards.is_empty() && !disabled.is_empty() {
            let help =
                "put it back with `boardrig boards enable`, or list its cells in the pipeline's `known_failures`";
            return request.turn_down(&Error::lab(disabled.join("; ")).help(help));
        }
        for (index, device) in self.0.scheduler.request_board(request, boards, preferred) {
            let slot = Box::new(Slot { scheduler: self.0.scheduler.clone(), index });
            let worker = BoardWorker::new(slot, device, self.0.options.clone());
            locked(&self.0.workers).push(std::thread::spawn(|| worker.run()));
        }
    }

    /// A labgrid board's places. If they cannot be listed it stands for itself, and its worker reports why.
    fn physical(&self, device: &Arc<Device>, ctx: &TaskContext) -> Vec<Arc<Device>> {
        if device.board.labgrid.is_none() {
            return vec![device.clone()];
        }
        let mut places = locked(&self.0.places);
        let known = places.entry(device.name.clone()).or_insert_with(|| {
            match Access::new(&device.name, device.board.clone(), &self.0.options.state_dir).members(ctx) {
                Ok(names) => names.iter().filter_map(|name| device.narrowed_to(name)).collect(),
                Err(_) => vec![device.clone()],
            }
        });
        known.clone()
    }
}

struct BoardExecutor {
    farm: Farm,
    boards: Vec<Arc<Device>>,
    provisioning: Provisioning,
    /// What the board that took the last job said of itself.
    state: Arc<Mutex<BoardState>>,
}

impl BoardExecutor {
    fn submit(&self, job: &Job, purpose: Purpose, ctx: &TaskContext) -> Result<()> {
        let (answer, answered) = mpsc::channel();
        let step = Step::new(job, purpose, self.provisioning.clone(), self.state.clone());
        self.farm.request(Request::step(step, ctx.clone(), answer), &self.boards, None);
        answered.recv().unwrap_or_else(|_| Err(Error::crashed()))
    }
}

impl Executor for BoardExecutor {
    fn run(&self, job: &Job, ctx: &TaskContext) -> Result<()> {
        self.submit(job, Purpose::Run, ctx)
    }

    fn ask_board(&self, job: &Job, ctx: &TaskContext) -> Result<BoardState> {
        self.submit(job, Purpose::Ask, ctx)?;
        Ok(self.board_state())
    }

    fn board_state(&self) -> BoardState {
        locked(&self.state).clone()
    }
}

/// The lock file that the project's other runs respect while this machine is timed.
pub struct MeasuringLock {
    workspace: Arc<Workspace>,
    held: Option<File>,
    /// When to tell the user about the wait. A short one is not worth a line.
    tell_at: Option<Instant>,
    has_told: bool,
}

impl MeasuringLock {
    pub fn new(workspace: Arc<Workspace>) -> MeasuringLock {
        MeasuringLock { workspace, held: None, tell_at: None, has_told: false }
    }
}

impl HostLock for MeasuringLock {
    fn try_acquire(&mut self, waiter: &TaskContext) -> bool {
        if self.held.is_none() {
            // A project whose lock files cannot be opened has no other run either.
            let Ok(entered) = self.workspace.try_enter(Activity::Measuring) else { return true };
            self.held = entered;
        }
        if self.held.is_some() {
            self.tell_at = None;
            return true;
        }
        let now = Instant::now();
        if !self.has_told && now > *self.tell_at.get_or_insert(now + Duration::from_secs(1)) {
            self.has_told = true;
            waiter.info("waiting for another run to finish building on this machine");
        }
        false
    }

    fn release(&mut self) {
        self.held = None;
    }
}
