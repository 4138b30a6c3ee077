//! The scheduler with made-up tasks and requests. The test plays every worker, and no board is touched.

use super::*;
use crate::plan::Work;
use crate::testing;
use boardrig_board::measure::{BoardSlot, Cell, Command, Next};
use boardrig_core::Error;
use boardrig_results::{Measurement, Status};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver};

/// Cell 0 is for this machine, and cell 1 for a board that is never reached.
const RECIPES: &str = "
{kind: board, name: far, ssh: {host: far.invalid}}
---
{kind: benchmark, name: b, boards: [local, far], run: 'true'}
";
const HERE: usize = 0;
const FAR: usize = 1;

#[derive(Clone, Default)]
struct OtherRun {
    is_building: Arc<AtomicBool>,
    is_kept_out: Arc<AtomicBool>,
}

impl HostLock for OtherRun {
    fn try_acquire(&mut self, _: &TaskContext) -> bool {
        let is_free = !self.is_building.load(SeqCst);
        self.is_kept_out.store(is_free, SeqCst);
        is_free
    }

    fn release(&mut self) {
        self.is_kept_out.store(false, SeqCst);
    }
}

struct Lab {
    scheduler: Arc<Scheduler>,
    other_run: OtherRun,
}

impl Lab {
    fn new(cpus: usize, memory: u64) -> Lab {
        let other_run = OtherRun::default();
        let scheduler = Scheduler::new(Resources::capacity(cpus, memory, 0), Box::new(other_run.clone()));
        Lab { scheduler: Arc::new(scheduler), other_run }
    }

    /// The task that a worker would get now.
    fn take(&self) -> Option<Grant> {
        locked(&self.scheduler.state).grant()
    }

    fn take_all(&self) -> Vec<Grant> {
        std::iter::from_fn(|| self.take()).collect()
    }

    fn end(&self, grant: Grant) {
        self.scheduler.update(|state| state.end(grant));
    }

    /// Queues a cell, and returns where its answer will be.
    fn request(&self, cell: usize) -> Receiver<Measurement> {
        let (_folder, project) = testing::project(RECIPES);
        let locked = testing::locked(&project);
        let Work::Measure(measure) = &locked.plan.tasks[cell].work else { panic!("not a cell") };
        let cell = Cell {
            id: locked.plan.tasks[cell].id.clone(),
            benchmark: "b".to_owned(),
            recipe: measure.benchmark.clone(),
            boards: Vec::new(),
            preferred: None,
            resumed: None,
            needs: Vec::new(),
            provisioning: Default::default(),
            time: Command {
                script: measure.time.script.clone(),
                inputs: Default::default(),
                parser: None,
                timeout: None,
            },
            warmup: 0,
            extent: Default::default(),
            infer: None,
            ctx: TaskContext::default(),
        };
        let (answer, answered) = mpsc::channel();
        let request = Request::cell(cell, move |result| drop(answer.send(result)));
        self.scheduler.request_board(request, measure.boards.clone(), None);
        locked_state(self).gather_until = None;
        answered
    }

    fn slot(&self, index: usize) -> Slot {
        Slot { scheduler: self.scheduler.clone(), index }
    }

    /// What the board gets when it says that it is free.
    fn offer(&self, slot: usize) -> Option<Request> {
        match self.slot(slot).next(Some(Duration::ZERO)) {
            Next::Work(request) => Some(*request),
            Next::Nothing | Next::Closing => None,
        }
    }
}

fn locked_state(lab: &Lab) -> MutexGuard<'_, State> {
    locked(&lab.scheduler.state)
}

fn build(needs: &[NodeId], seconds: u64) -> Entry {
    sized(needs, seconds, 1, 0)
}

fn sized(needs: &[NodeId], seconds: u64, cpus: usize, memory: u64) -> Entry {
    let demand = Demand::build(Resources { cpus, memory, ..Resources::default() });
    Entry { needs: needs.to_vec(), demand, expected: Duration::from_secs(seconds) }
}

fn cell_task(loads_host: bool) -> Entry {
    Entry { needs: Vec::new(), demand: Demand::cell_task(loads_host), expected: Duration::MAX }
}

fn nodes(grants: &[Grant]) -> Vec<NodeId> {
    grants.iter().map(|grant| grant.node).collect()
}

#[test]
fn the_head_of_the_longest_chain_goes_first() {
    let lab = Lab::new(1, 0);
    lab.scheduler.add(vec![build(&[], 5), build(&[], 1), build(&[1], 10), build(&[], 7)]);
    let mut order = Vec::new();
    while let Some(grant) = lab.take() {
        order.push(grant.node);
        lab.end(grant);
    }
    assert_eq!(order, [1, 2, 3, 0]);
}

#[test]
fn no_more_starts_than_fits_and_what_does_not_fit_hides_nothing() {
    let lab = Lab::new(4, 10);
    let mut tasks: Vec<Entry> = (0..1000).map(|_| sized(&[], 9, 1, 6)).collect();
    tasks.extend([sized(&[], 2, 4, 0), sized(&[], 1, 2, 4), sized(&[], 1, 2, 0)]);
    lab.scheduler.add(tasks);
    let mut running = lab.take_all();
    assert_eq!(nodes(&running), [0, 1001]);
    lab.end(running.remove(0));
    assert_eq!(nodes(&lab.take_all()), [1]);
}

#[test]
fn a_task_that_is_added_later_waits_only_for_needs_that_are_unfinished() {
    let lab = Lab::new(4, 0);
    lab.scheduler.add(vec![build(&[], 2), build(&[], 1)]);
    let mut running = lab.take_all();
    lab.end(running.remove(0));
    lab.scheduler.add(vec![build(&[0], 1), build(&[0, 1], 1)]);
    assert_eq!(nodes(&lab.take_all()), [2]);
    lab.end(running.remove(0));
    assert_eq!(nodes(&lab.take_all()), [3]);
}

#[test]
fn a_task_on_a_board_gives_back_its_resources_and_holds_up_what_needs_it() {
    let lab = Lab::new(1, 0);
    lab.scheduler.add(vec![build(&[], 9), build(&[0], 1), build(&[], 1)]);
    lab.end(Grant { continues_on_board: true, ..lab.take().unwrap() });
    let other = lab.take().unwrap();
    assert_eq!(other.node, 2);
    lab.end(other);
    assert!(lab.take().is_none());
    lab.scheduler.finish(0);
    assert_eq!(nodes(&lab.take_all()), [1]);
}

#[test]
fn this_machine_is_timed_only_once_nothing_is_left_to_build_and_other_boards_do_not_wait() {
    let lab = Lab::new(1, 0);
    lab.scheduler.add(vec![build(&[], 1), build(&[0], 1)]);
    let _answers = [lab.request(HERE), lab.request(FAR)];
    assert!(lab.offer(FAR).is_some());
    for _ in 0..2 {
        assert!(lab.offer(HERE).is_none());
        let grant = lab.take().unwrap();
        assert!(lab.offer(HERE).is_none());
        lab.end(grant);
    }
    assert!(lab.offer(HERE).is_some());
}

#[test]
fn nothing_is_scored_or_built_while_this_machine_is_timed_and_scoring_goes_before_its_next_cell() {
    let lab = Lab::new(2, 0);
    let _answers = [lab.request(HERE), lab.request(HERE)];
    let _timed = lab.offer(HERE).unwrap();
    lab.scheduler.add(vec![cell_task(true), build(&[], 1), cell_task(false)]);
    assert_eq!(nodes(&lab.take_all()), [2]);
    assert!(lab.other_run.is_kept_out.load(SeqCst));

    assert!(lab.offer(HERE).is_none());
    assert!(!lab.other_run.is_kept_out.load(SeqCst));
    let running = lab.take_all();
    assert_eq!(nodes(&running), [0, 1]);
    for grant in running {
        lab.end(grant);
    }
    assert!(lab.offer(HERE).is_some());
}

#[test]
fn a_board_that_steps_aside_gives_back_the_quiet_host() {
    let lab = Lab::new(1, 0);
    let _answer = lab.request(HERE);
    let request = lab.offer(HERE).unwrap();
    lab.scheduler.add(vec![build(&[], 1)]);
    assert!(lab.take().is_none());
    lab.slot(HERE).set_away(Instant::now());
    lab.slot(HERE).put_back(vec![request]);
    assert!(lab.take().is_some());
}

#[test]
fn this_machine_is_not_timed_while_another_run_builds() {
    let lab = Lab::new(1, 0);
    lab.other_run.is_building.store(true, SeqCst);
    let _answer = lab.request(HERE);
    assert!(lab.offer(HERE).is_none());
    assert!(locked_state(&lab).alarm.is_some());
    lab.other_run.is_building.store(false, SeqCst);
    assert!(lab.offer(HERE).is_some());
}

#[test]
fn work_whose_last_board_is_out_is_answered_with_the_reason() {
    let lab = Lab::new(1, 0);
    let waiting = lab.request(FAR);
    lab.slot(0).set_out(Error::lab("it caught fire"));
    for answer in [waiting, lab.request(FAR)] {
        let result = answer.try_recv().unwrap();
        assert_eq!((result.status, result.failure.error.as_deref()), (Status::LabError, Some("it caught fire")));
    }
}

#[test]
fn work_is_given_up_after_it_has_lost_three_boards() {
    let lab = Lab::new(1, 0);
    let answer = lab.request(FAR);
    for _ in 0..3 {
        assert!(answer.try_recv().is_err());
        let mut request = lab.offer(0).unwrap();
        request.claim.lost_on.push(0);
        lab.slot(0).put_back(vec![request]);
    }
    assert_eq!(answer.try_recv().unwrap().status, Status::LabError);
}
