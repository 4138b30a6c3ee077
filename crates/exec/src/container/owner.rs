//! Whose a container is. Its name and label say which process made it, and it is reaped only once that process is
//! known to be gone.

use super::Engine;
use boardrig_core::process::stat_field;
use boardrig_core::{Result, TaskContext, text};
use bollard::models::{ContainerSummary, ContainerSummaryStateEnum as State};
use bollard::query_parameters::ListContainersOptions;
use rustix::process::{Pid, test_kill_process};
use std::collections::HashMap;
use std::sync::LazyLock;

pub const LABEL: &str = "boardrig.owner";
/// A stopped container of a process that cannot be seen from here is left alone for this many seconds.
const ABANDONED_AFTER: i64 = 7 * 24 * 3600;

/// This boot and process namespace, within which a process id has its meaning.
static REALM: LazyLock<String> = LazyLock::new(|| {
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
    let owner = format!("{name} {} {pid} {}", *REALM, process(&pid.to_string()).unwrap_or_default().1);
    (name, HashMap::from([(LABEL.to_owned(), owner), ("boardrig.task".to_owned(), task.to_owned())]))
}

/// A process's state and start time.
fn process(pid: &str) -> Option<(String, String)> {
    Some((stat_field(pid, 0)?, stat_field(pid, 19)?))
}

/// The name in an owner's label, and whether its process is gone, if that can be seen from here.
pub fn parse(label: &str) -> Option<(&str, Option<bool>)> {
    let [name, realm, pid, started] = label.split(' ').collect::<Vec<_>>()[..] else { return None };
    let id = Pid::from_raw(pid.parse().ok().filter(|pid| *pid > 0)?)?;
    let is_gone = || match process(pid) {
        Some((state, start)) => state == "Z" || start != started,
        // /proc may hide other users' processes.
        None => test_kill_process(id) == Err(rustix::io::Errno::SRCH),
    };
    Some((name, (realm == *REALM).then(is_gone)))
}

/// The container's name, if it is an orphan.
fn orphan(container: &ContainerSummary) -> Option<&str> {
    let (name, gone) = parse(container.labels.as_ref()?.get(LABEL)?)?;
    container.names.as_ref()?.iter().find(|known| known.trim_start_matches('/') == name)?;
    let age = jiff::Timestamp::now().as_second() - container.created?;
    gone.unwrap_or(container.state != Some(State::RUNNING) && age > ABANDONED_AFTER).then_some(name)
}

impl Engine {
    pub(super) fn reap(&self, ctx: &TaskContext) -> Result<()> {
        let filters = Some(HashMap::from([("label".to_owned(), vec![LABEL.to_owned()])]));
        let listing =
            self.docker.list_containers(Some(ListContainersOptions { all: true, filters, ..Default::default() }));
        let containers = self.call("list containers", listing, &ctx.cancel)?;
        let removed = containers.iter().filter_map(orphan).filter(|name| self.remove(name).is_ok()).count();
        if removed > 0 {
            ctx.info(format!("removed {} of a run that crashed", text::count(removed, "container")));
        }
        Ok(())
    }
}
