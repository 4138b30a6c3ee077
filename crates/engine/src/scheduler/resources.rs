//! What a task holds on this machine while it runs, and whether that is free.
//!
//! Most resources are counted. The quiet host is not: it is held by every cell that is timed on this machine, and
//! excludes every task that would load it.

/// Tasks that only wait for a board or a cluster may run beyond `--jobs`, up to this many beside the cluster's own.
const MAX_BOARD_STEPS: usize = 64;
/// Cells are prepared and scored beyond `--jobs`, so that no board and no result waits behind a long build.
const MAX_CELL_TASKS: usize = 2;

/// An amount of each counted resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resources {
    pub cpus: usize,
    /// In bytes.
    pub memory: u64,
    /// Builds that run on a board or a cluster.
    pub remote_builds: usize,
    /// Cells that are being prepared or scored.
    pub cell_tasks: usize,
}

/// What one task needs in order to start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Demand {
    pub resources: Resources,
    /// Whether it would disturb a cell that is being timed on this machine.
    pub loads_host: bool,
}

/// This machine's resources, less those that running tasks hold.
pub struct Host {
    free: Resources,
    /// How many running tasks load it.
    loading: usize,
}

impl Resources {
    /// All that a run has to give out.
    pub fn capacity(jobs: usize, memory: u64, cluster_jobs: usize) -> Resources {
        Resources { cpus: jobs, memory, remote_builds: MAX_BOARD_STEPS + cluster_jobs, cell_tasks: MAX_CELL_TASKS }
    }
}

impl Demand {
    /// A fetch or a build. Even one that runs elsewhere hashes and copies its files here.
    pub fn build(resources: Resources) -> Demand {
        Demand { resources, loads_host: true }
    }

    /// Preparing or scoring a cell.
    pub fn cell_task(loads_host: bool) -> Demand {
        Demand { resources: Resources { cell_tasks: 1, ..Resources::default() }, loads_host }
    }
}

impl Host {
    pub fn new(capacity: Resources) -> Host {
        Host { free: capacity, loading: 0 }
    }

    /// Whether a task can start now. `is_timed` says that a cell holds the quiet host.
    pub fn admits(&self, demand: &Demand, is_timed: bool) -> bool {
        let wanted = &demand.resources;
        !(is_timed && demand.loads_host)
            && wanted.cpus <= self.free.cpus
            && wanted.memory <= self.free.memory
            && wanted.remote_builds <= self.free.remote_builds
            && wanted.cell_tasks <= self.free.cell_tasks
    }

    pub fn acquire(&mut self, demand: &Demand) {
        self.free.cpus -= demand.resources.cpus;
        self.free.memory -= demand.resources.memory;
        self.free.remote_builds -= demand.resources.remote_builds;
        self.free.cell_tasks -= demand.resources.cell_tasks;
        self.loading += usize::from(demand.loads_host);
    }

    pub fn release(&mut self, demand: &Demand) {
        self.free.cpus += demand.resources.cpus;
        self.free.memory += demand.resources.memory;
        self.free.remote_builds += demand.resources.remote_builds;
        self.free.cell_tasks += demand.resources.cell_tasks;
        self.loading -= usize::from(demand.loads_host);
    }

    /// Whether a running task would disturb a timed cell.
    pub fn is_loaded(&self) -> bool {
        self.loading > 0
    }
}
