//! A driver adds a second state of the lock to a running graph, as an A/B run or a bisection would.

use boardrig_core::{Cancel, TaskContext};
use boardrig_engine::driver::Driver;
use boardrig_engine::plan::Planner;
use boardrig_engine::{Backends, Engine, Event, LockedPlan, NewTask, Outcome, Settings, TaskRef};
use boardrig_lock::{Lockfile, Policy};
use boardrig_recipe::Project;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

const RECIPES: &str = "
{kind: source, name: app, git: '@DIR@/repo', revision: main}
---
{kind: step, name: common, run: 'echo common >> @DIR@/built; touch {{ out }}/o'}
---
kind: step
name: program
inputs: {app: app, common: common}
run: echo program >> @DIR@/built; cp {{ inputs.app }}/speed {{ out }}
---
kind: benchmark
name: b
boards: [here]
invocations: 1
inputs: {speed: 'program:speed'}
run: cat {{ inputs.speed }}
parse: {metrics: {speed: {regex: '([0-9]+)'}}}
---
{kind: board, name: here, local: {}, workdir: '@DIR@/board'}
";

fn sh(dir: &Path, script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).current_dir(dir).status().unwrap().success(), "{script}");
}

/// Once the first cell has been measured, moves the branch and asks for the same cell under a lock that is still empty.
struct Against<'p> {
    dir: &'p Path,
    other: Option<NewTask<'p>>,
}

impl<'p> Driver<'p> for Against<'p> {
    fn finished(&mut self, task: &TaskRef<'p>, _: &mut Outcome) -> Vec<NewTask<'p>> {
        let Some(other) = self.other.take_if(|_| task.is_cell()) else { return Vec::new() };
        sh(self.dir, "cd repo; echo 22 > speed; git commit -qam faster");
        vec![other]
    }
}

#[test]
fn two_lock_states_share_a_graph_and_every_build_whose_key_is_equal() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path();
    // SAFETY: this is the only test of its program, and has started no thread yet.
    unsafe {
        std::env::set_var("XDG_CACHE_HOME", dir.join("cache"));
        std::env::set_var("BOARDRIG_MAX_IDLE_LOAD", "100%");
        std::env::set_var("BOARDRIG_ALLOW_UNSTEADY", "1");
    }
    sh(dir, "mkdir -p project/recipes other; echo 'format: 1' > project/boardrig.yaml; git init -qb main repo");
    sh(dir, "cd repo; git config user.name t; git config user.email t@t; echo 11 > speed; git add .; git commit -qm a");
    std::fs::write(dir.join("project/recipes/main.yaml"), RECIPES.replace("@DIR@", dir.to_str().unwrap())).unwrap();
    let mut errors = Vec::new();
    let project = Project::load(dir.join("project"), &mut errors).unwrap();
    let mut planner = Planner::new(&project, &[]);
    planner.targets(&["b".to_owned(), "program".to_owned()]);
    let plan = Arc::new(planner.finish(&mut errors));
    assert!(errors.is_empty(), "{errors:?}");
    let [own, other] = [("project", None), ("other", Some("other".to_owned()))].map(|(root, label)| {
        let lockfile = Lockfile::open(&dir.join(root), Policy::default()).unwrap();
        NewTask { task: LockedPlan::new(&project, plan.clone(), lockfile, label).task(0), options: Default::default() }
    });

    let backends = Backends::of(&project, true, "test", None, &TaskContext::default()).unwrap();
    let mut speeds = Vec::new();
    let engine = Engine::new("test", Settings::default(), backends, &Cancel::default());
    engine.drive(vec![own], &mut Against { dir, other: Some(other) }, &mut |event| {
        if let Event::Finished(task, outcome) = event {
            assert!(outcome.class.is_none(), "{}: {:?}", task.id, outcome.error);
            speeds.extend(outcome.measurement.map(|cell| (task.locked.label.clone(), cell.metrics["speed"].value)));
        }
    });

    assert_eq!(speeds, [(None, 11.0), (Some("other".to_owned()), 22.0)]);
    assert_eq!(std::fs::read_to_string(dir.join("built")).unwrap(), "common\nprogram\nprogram\n");
    assert_eq!(std::fs::read_to_string(dir.join("project/out/program/speed")).unwrap(), "11\n");
}
