//! Shares cells and steps out among the boards.

use super::board_worker::BoardWorker;
use super::durations::Durations;
use super::request::{Request, crashed};
use super::roster::Roster;
use super::step::{Purpose, Step};
use super::{Cell, Device, Provisioning};
use crate::Access;
use boardrig_core::{Cancel, Result, TaskContext, locked};
use boardrig_exec::{BoardState, Executor, Job};
use boardrig_results::{Measurement, Status};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

/// Called exactly once, from any thread. It must not block or call the farm.
pub type Done = Box<dyn FnOnce(Measurement) + Send>;

pub struct Options {
    pub state_dir: PathBuf,
    pub run: String,
    /// How long to wait for a board that another run holds. Without it, for as long as that takes.
    pub wait: Option<Duration>,
    pub cancel: Cancel,
}

/// It touches no board until there is work for it.
#[derive(Clone)]
pub struct Farm {
    options: Arc<Options>,
    roster: Arc<Roster>,
    keepers: Arc<Mutex<Vec<JoinHandle<()>>>>,
    durations: OnceLock<Arc<Mutex<Durations>>>,
    /// The places of each labgrid board, as they were when it was first needed.
    places: Arc<Mutex<HashMap<String, Vec<Arc<Device>>>>>,
}

impl Farm {
    pub fn new(options: Options) -> Farm {
        Farm {
            options: Arc::new(options),
            roster: Arc::default(),
            keepers: Arc::default(),
            durations: OnceLock::new(),
            places: Arc::default(),
        }
    }

    /// Returns at once.
    pub fn submit(&self, cells: Vec<(Cell, Done)>) {
        let request = |(cell, done): (Cell, Done)| {
            let (boards, preferred) = (cell.boards.clone(), cell.preferred.clone());
            if boards.len() < 2 {
                return (Request::cell(cell, done), boards, preferred);
            }
            let durations =
                self.durations.get_or_init(|| Arc::new(Mutex::new(Durations::load(&self.options.state_dir)))).clone();
            let expected = locked(&durations).expected(&cell.id);
            let noting = move |result: Measurement| {
                if result.status == Status::Measured {
                    locked(&durations).note(&result.id, result.seconds);
                }
                done(result);
            };
            let mut request = Request::cell(cell, Box::new(noting));
            request.expected = Some(expected);
            (request, boards, preferred)
        };
        self.queue(cells.into_iter().map(request).collect());
    }

    fn queue(&self, mut requests: Vec<(Request, Vec<Arc<Device>>, Option<String>)>) {
        for (request, boards, _) in &mut requests {
            *boards = boards.iter().flat_map(|device| self.physical(device, &request.ctx)).collect();
        }
        for (seat, device) in self.roster.submit(requests) {
            let keeper = BoardWorker::new(self.roster.clone(), seat, device, self.options.clone());
            locked(&self.keepers).push(std::thread::spawn(|| keeper.run()));
        }
    }

    /// A labgrid board's places. If they cannot be listed it stands for itself, and its keeper reports why.
    fn physical(&self, device: &Arc<Device>, ctx: &TaskContext) -> Vec<Arc<Device>> {
        if device.board.labgrid.is_none() {
            return vec![device.clone()];
        }
        let list = || match Access::new(&device.name, device.board.clone(), &self.options.state_dir).members(ctx) {
            Ok(names) => names.iter().filter_map(|name| device.narrowed_to(name)).collect(),
            Err(_) => vec![device.clone()],
        };
        locked(&self.places).entry(device.name.clone()).or_insert_with(list).clone()
    }

    /// Runs each job on any one of these boards.
    pub fn executor(&self, boards: Vec<Arc<Device>>, provisioning: Provisioning) -> Arc<dyn Executor> {
        Arc::new(OnBoards { farm: self.clone(), boards, provisioning, state: Arc::default() })
    }

    /// Once all work has been answered: waits until every board is as it was, and free.
    pub fn finish(&self) {
        self.roster.close();
        self.durations.get().inspect(|durations| locked(durations).save(&self.options.state_dir));
        for keeper in std::mem::take(&mut *locked(&self.keepers)) {
            let _ = keeper.join();
        }
    }
}

struct OnBoards {
    farm: Farm,
    boards: Vec<Arc<Device>>,
    provisioning: Provisioning,
    /// What the board that took the last job said of itself.
    state: Arc<Mutex<BoardState>>,
}

impl OnBoards {
    fn submit(&self, job: &Job, purpose: Purpose, ctx: &TaskContext) -> Result<()> {
        let (answer, answered) = mpsc::channel();
        let step = Step::new(job, purpose, self.provisioning.clone(), self.state.clone());
        self.farm.queue(vec![(Request::step(step, ctx.clone(), answer), self.boards.clone(), None)]);
        answered.recv().unwrap_or_else(|_| Err(crashed()))
    }
}

impl Executor for OnBoards {
    fn run(&self, job: &Job, ctx: &TaskContext) -> Result<()> {
        self.submit(job, Purpose::Run, ctx)
    }

    fn ask_board(&self, job: &Job, ctx: &TaskContext) -> Result<BoardState> {
        self.submit(job, Purpose::Ask, ctx).map(|()| self.board_state())
    }

    fn board_state(&self) -> BoardState {
        locked(&self.state).clone()
    }
}
