//! The memory of the machine that runs boardrig, which with its CPUs bounds how many tasks run at once.
//!
//! In a container or a CI job, it is what the control group allows rather than what the hardware has.

use std::path::Path;

/// The memory in bytes, or the limit of this process's control group if that is lower.
pub fn memory() -> u64 {
    let system = rustix::system::sysinfo();
    let mut memory = u64::from(system.mem_unit).saturating_mul(system.totalram as _);
    for line in std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
        // Version 2 of control groups names no controller. A parent's limit binds its children in both versions.
        let (root, group, file) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", group, "memory.max"),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"),
            _ => continue,
        };
        for group in Path::new(group).ancestors() {
            let limit = std::fs::read_to_string(format!("{root}{}/{file}", group.display())).unwrap_or_default();
            memory = memory.min(limit.trim().parse().unwrap_or(u64::MAX));
        }
    }
    memory
}
