//! A table of the index that every run reads whole, held in memory so that a task makes no query.
//!
//! Its rows only save time or can be worked out again, so changes are written once, by `Index::flush`.

use boardrig_core::locked;
use rusqlite::Connection;
use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;

/// Three columns of text, of which the first is the key.
pub(super) struct Table {
    name: &'static str,
    key: &'static str,
    rows: Mutex<HashMap<String, [String; 2]>>,
    /// Sorted, so that saving many rows writes each page of the table once.
    unsaved: Mutex<BTreeSet<String>>,
}

impl Table {
    pub fn read(db: &Connection, name: &'static str, columns: [&'static str; 3]) -> rusqlite::Result<Table> {
        let [key, first, second] = columns;
        let schema = format!("{key} TEXT PRIMARY KEY, {first} TEXT NOT NULL, {second} TEXT NOT NULL");
        db.execute_batch(&format!("CREATE TABLE IF NOT EXISTS {name} ({schema}) WITHOUT ROWID"))?;
        // Going through a list lets the map be made at its final size.
        let rows: Vec<_> = db
            .prepare(&format!("SELECT * FROM {name}"))?
            .query_map([], |row| Ok((row.get(0)?, [row.get(1)?, row.get(2)?])))?
            .collect::<rusqlite::Result<_>>()?;
        Ok(Table { name, key, rows: Mutex::new(HashMap::from_iter(rows)), unsaved: Mutex::default() })
    }

    /// What `look` makes of the row with this key.
    pub fn get<T>(&self, key: &str, look: impl FnOnce(&[String; 2]) -> Option<T>) -> Option<T> {
        look(locked(&self.rows).get(key)?)
    }

    /// Each key with the first of its values.
    pub fn list(&self) -> Vec<(String, String)> {
        locked(&self.rows).iter().map(|(key, [first, _])| (key.clone(), first.clone())).collect()
    }

    pub fn set(&self, key: &str, values: [String; 2]) {
        let mut rows = locked(&self.rows);
        if rows.get(key) != Some(&values) {
            rows.insert(key.to_owned(), values);
            locked(&self.unsaved).insert(key.to_owned());
        }
    }

    pub fn remove(&self, key: &str) {
        if locked(&self.rows).remove(key).is_some() {
            locked(&self.unsaved).insert(key.to_owned());
        }
    }

    pub fn is_saved(&self) -> bool {
        locked(&self.unsaved).is_empty()
    }

    pub fn save(&self, db: &Connection) -> rusqlite::Result<()> {
        let mut replace = db.prepare(&format!("REPLACE INTO {} VALUES (?, ?, ?)", self.name))?;
        let mut delete = db.prepare(&format!("DELETE FROM {} WHERE {} = ?", self.name, self.key))?;
        let rows = locked(&self.rows);
        for key in std::mem::take(&mut *locked(&self.unsaved)) {
            match rows.get(&key) {
                Some([first, second]) => replace.execute([&key, first, second])?,
                None => delete.execute([&key])?,
            };
        }
        Ok(())
    }
}
