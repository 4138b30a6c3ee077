//! `out/reports/latest`, the link that CI publishes. It leads to the newest run's reports or to nothing, so that a run
//! which dies is never stood in for by an older one that passed.

use boardrig_core::fs;
use std::path::{Path, PathBuf};

fn link(root: &Path) -> PathBuf {
    root.join("out/reports/latest")
}

/// Removes the link, for a run that has no report yet.
pub fn withdraw(root: &Path) {
    let link = link(root);
    if link.is_symlink() {
        let _ = std::fs::remove_file(link);
    }
}

/// Whether there is no link.
pub(super) fn is_withdrawn(root: &Path) -> bool {
    !link(root).is_symlink()
}

/// Moves the link to this run in one step.
pub(super) fn point_to(root: &Path, run_id: &str) {
    let link = link(root);
    let fresh = link.with_file_name(".latest");
    // A filesystem without links still gets its reports.
    let _ = fs::remove(&fresh)
        .and_then(|()| std::os::unix::fs::symlink(run_id, &fresh))
        .and_then(|()| std::fs::rename(&fresh, link));
}
