//! What boardrig has written to each folder of `out/`, so that it can tell its own files from the user's.

use super::Tree;
use boardrig_core::locked;
use rusqlite::Connection;
use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS exports (folder TEXT PRIMARY KEY, task TEXT NOT NULL, tree TEXT NOT NULL) WITHOUT ROWID";

#[derive(PartialEq)]
struct Row {
    task: String,
    /// As JSON, which most runs need not read.
    tree: String,
}

/// Folders are relative to the project.
pub struct Exports {
    rows: Mutex<HashMap<String, Row>>,
    unsaved: Mutex<HashSet<String>>,
}

impl Exports {
    pub(super) fn read(db: &Connection) -> rusqlite::Result<Exports> {
        db.execute_batch(SCHEMA)?;
        let rows = db
            .prepare("SELECT folder, task, tree FROM exports")?
            .query_map([], |row| Ok((row.get(0)?, Row { task: row.get(1)?, tree: row.get(2)? })))?
            .collect::<rusqlite::Result<_>>()?;
        Ok(Exports { rows: Mutex::new(rows), unsaved: Mutex::default() })
    }

    /// Each folder with its task.
    pub fn all(&self) -> Vec<(String, String)> {
        locked(&self.rows).iter().map(|(folder, row)| (folder.clone(), row.task.clone())).collect()
    }

    pub fn tree(&self, folder: &str) -> Option<Tree> {
        serde_json::from_str(&locked(&self.rows).get(folder)?.tree).ok()
    }

    pub fn set(&self, folder: &str, task: &str, tree: &Tree) {
        let row = Row { task: task.to_owned(), tree: serde_json::to_string(tree).expect("a tree has string keys") };
        let mut rows = locked(&self.rows);
        if rows.get(folder) != Some(&row) {
            rows.insert(folder.to_owned(), row);
            locked(&self.unsaved).insert(folder.to_owned());
        }
    }

    pub fn remove(&self, folder: &str) {
        if locked(&self.rows).remove(folder).is_some() {
            locked(&self.unsaved).insert(folder.to_owned());
        }
    }

    pub(super) fn is_saved(&self) -> bool {
        locked(&self.unsaved).is_empty()
    }

    pub(super) fn save(&self, db: &Connection) -> rusqlite::Result<()> {
        let rows = locked(&self.rows);
        for folder in std::mem::take(&mut *locked(&self.unsaved)) {
            match rows.get(&folder) {
                Some(Row { task, tree }) => {
                    db.prepare_cached("REPLACE INTO exports VALUES (?, ?, ?)")?.execute([&folder, task, tree])?
                }
                None => db.prepare_cached("DELETE FROM exports WHERE folder = ?")?.execute([&folder])?,
            };
        }
        Ok(())
    }
}
