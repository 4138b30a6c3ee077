//! Reports, rendered from stored results alone.

use crate::base::{Result, fs};
use crate::recipe::{Project, Recipe};
use crate::results::{Database, archive, tidy};
use std::path::{Path, PathBuf};

/// Writes the reports of a run, and returns their paths from the project's root.
pub fn render(project: &Project, db: &Database, run_id: &str, _reports: &[&Recipe]) -> Result<Vec<PathBuf>> {
    let runs = [db.run(Some(run_id))?];
    let (mut csv, mut json) = (Vec::new(), Vec::new());
    tidy::export(db, &runs, &mut csv)?;
    archive::export(db, &runs, &mut json)?;
    let write = |(name, content)| {
        let path = Path::new("out/reports").join(run_id).join(name);
        fs::write_atomic(&project.root.join(&path), content).map(|()| path)
    };
    [("report.csv", csv), ("report.json", json)].into_iter().map(write).collect()
}
