//! What this machine has to give.

use std::path::Path;

pub fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Its memory in bytes, or the limit of this process's control group if that is lower.
pub fn memory() -> u64 {
    let system = rustix::system::sysinfo();
    let physical = u64::from(system.mem_unit).saturating_mul(system.totalram as _);
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => Some(("/sys/fs/cgroup", group, "memory.max")),
        [_, "memory", group] => Some(("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes")),
        _ => None,
    });
    let stated = limits.flat_map(|(root, group, file)| {
        Path::new(group)
            .ancestors()
            .filter_map(move |group| std::fs::read_to_string(format!("{root}{}/{file}", group.display())).ok())
    });
    stated.filter_map(|limit| limit.trim().parse().ok()).fold(physical, u64::min)
}
