//! Labels each container with the process that made it, and removes those that a crashed run left.
//!
//! Several runs may share an engine, also from other machines. So a container is removed only once its process is
//! known to be gone, or, where that cannot be seen from here, once it is stopped and a week old.

use super::Engine;
use boardrig_core::process::stat_field;
use boardrig_core::{Result, TaskContext, text};
use bollard::models::{ContainerSummary, ContainerSummaryStateEnum as State};
use bollard::query_parameters::ListContainersOptions;
use rustix::process::{Pid, test_kill_process};
use std::collections::HashMap;
use std::sync::LazyLock;

/// Its value is the container's name, then the scope, id and start time of its process.
pub const LABEL: &str = "boardrig.owner";
/// A stopped container of a process that cannot be seen from here is left alone for this many seconds.
const ABANDONED_AFTER: i64 = 7 * 24 * 3600;

/// The field of `stat` with the start time, which tells a process from a later one with the same id.
const START_TIME: usize = 19;

/// This boot and process namespace, within which a process id has its meaning.
static PID_SCOPE: LazyLock<String> = LazyLock::new(|| {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
    match boot.zip(std::fs::read_link("/proc/self/ns/pid").ok()) {
        Some((boot, namespace)) => format!("{}-{}", boot.trim(), namespace.display()),
        None => format!("unknown-{:x}", fastrand::u64(..)),
    }
});

/// A new container's name and labels. The label repeats the name, because images and their containers inherit labels.
pub fn identify(task: &str) -> (String, HashMap<String, String>) {
    let pid = std::process::id();
    let name = format!("boardrig-{pid}-{:012x}", fastrand::u64(..1 << 48));
    let owner = format!("{name} {} {pid} {}", *PID_SCOPE, stat_field(pid, START_TIME).unwrap_or_default());
    (name, HashMap::from([(LABEL.to_owned(), owner), ("boardrig.task".to_owned(), task.to_owned())]))
}

/// The name in an owner's label, and whether its process is gone, if that can be seen from here.
pub fn parse(label: &str) -> Option<(&str, Option<bool>)> {
    let [name, scope, pid, started] = label.split(' ').collect::<Vec<_>>()[..] else { return None };
    let id = Pid::from_raw(pid.parse().ok().filter(|pid| *pid > 0)?)?;
    let is_gone = match stat_field(pid, 0).zip(stat_field(pid, START_TIME)) {
        Some((state, start)) => state == "Z" || start != started,
        // /proc may hide other users' processes.
        None => test_kill_process(id) == Err(rustix::io::Errno::SRCH),
    };
    Some((name, if scope == *PID_SCOPE { Some(is_gone) } else { None }))
}

/// The container's name, if it is an orphan.
fn orphan(container: &ContainerSummary) -> Option<&str> {
    let (name, gone) = parse(container.labels.as_ref()?.get(LABEL)?)?;
    container.names.as_ref()?.iter().find(|known| known.trim_start_matches('/') == name)?;
    let age = jiff::Timestamp::now().as_second() - container.created?;
    gone.unwrap_or(container.state != Some(State::RUNNING) && age > ABANDONED_AFTER).then_some(name)
}

impl Engine {
    /// Removes the containers that crashed runs left.
    pub(super) fn reap(&self, ctx: &TaskContext) -> Result<()> {
        let filters = Some(HashMap::from([("label".to_owned(), vec![LABEL.to_owned()])]));
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let containers = self.call("list containers", self.docker.list_containers(Some(options)), &ctx.cancel)?;
        let removed = containers.iter().filter_map(orphan).filter(|name| self.remove(name).is_ok()).count();
        if removed > 0 {
            ctx.info(format!("removed {} of a run that crashed", text::count(removed, "container")));
        }
        Ok(())
    }
}
