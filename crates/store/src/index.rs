//! The store's memory, in SQLite: what each key produced, which key each task last had, files' digests, and what is
//! in `out/`.
//!
//! All of it can be worked out again, so an index of another format or a damaged one is started afresh.

use super::exports::Exports;
use super::table::Table;
use super::{Stamps, Tree, stamp};
use boardrig_core::{Context, Digest, Result, fs, locked};
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::Metadata;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

const FORMAT: i64 = 1;
const SCHEMA: &str = "
    CREATE TABLE actions (key TEXT PRIMARY KEY, action TEXT NOT NULL, document TEXT NOT NULL, used INTEGER NOT NULL);
    CREATE TABLE tasks (id TEXT PRIMARY KEY, key TEXT NOT NULL) WITHOUT ROWID;
";
/// A cache hit renews an action's age at most this often, so that a run with nothing to do writes nothing.
const RENEW_AFTER: Duration = Duration::from_secs(3600);

/// What a finished build left.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Action {
    pub outputs: Tree,
    /// The outputs that no other account may read.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub private: BTreeSet<String>,
    /// What it took from this machine beside its inputs, such as programs and secrets. It is never shared.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub implicit: BTreeMap<String, String>,
    /// What the board that it ran on said of itself.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub board: BTreeMap<String, String>,
    /// Samples that its parser read, by metric.
    pub metrics: BTreeMap<String, Vec<f64>>,
    pub facts: BTreeMap<String, String>,
    /// When it finished, in Unix seconds.
    pub finished: i64,
    pub seconds: f64,
}

/// An action as `gc` sees it.
pub struct Usage {
    pub key: String,
    pub action: Option<Action>,
    /// In Unix seconds.
    pub used: i64,
}

/// A task's last build.
struct Latest {
    key: Option<Digest>,
    /// As JSON, which the task's worker parses.
    action: String,
    seconds: Option<f64>,
    used: i64,
}

/// As much of an `Action` as the scheduler needs.
#[derive(Deserialize)]
struct Timed {
    seconds: f64,
}

/// The open index of one store.
pub struct Index {
    pub exports: Exports,
    db: Mutex<Connection>,
    /// By task, read once so that a run with nothing to do makes no query.
    latest: HashMap<String, Latest>,
    /// The stamp that each file had when it was hashed, and its digest.
    digests: Table,
    /// The stamps that a path in `out/` had when it passed a check, and what it was checked against.
    checks: Table,
    /// Tasks with their keys, kept for `flush`.
    unsaved_hits: Mutex<Vec<(String, String)>>,
}

impl Index {
    /// Opens the index, and reads what nearly every task asks of it.
    pub fn open(path: &Path) -> Result<Index> {
        // Switching a new database to WAL does not wait for other connections, so openings take turns.
        let _turn = fs::lock(&path.with_extension("lock"), "the store", &Default::default())?;
        match Index::read(path) {
            Err(error) if is_damaged(&error) => {
                for suffix in ["db", "db-wal", "db-shm"] {
                    let _ = std::fs::remove_file(path.with_extension(suffix));
                }
                Index::read(path)
            }
            result => result,
        }
        .context(|| format!("cannot open {}", path.display()))
    }

    fn read(path: &Path) -> rusqlite::Result<Index> {
        let db = Connection::open(path)?;
        db.busy_timeout(Duration::from_secs(60))?;
        db.execute_batch("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
        if db.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))? != FORMAT {
            let drop = "DROP TABLE IF EXISTS actions; DROP TABLE IF EXISTS tasks; DROP TABLE IF EXISTS digests;";
            db.execute_batch(&format!("BEGIN IMMEDIATE; {drop} {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT"))?;
        }
        let latest: Vec<_> = db
            .prepare("SELECT id, key, action, used FROM tasks JOIN actions USING (key)")?
            .query_map([], |row| {
                let action: String = row.get(2)?;
                let seconds = serde_json::from_str(&action).ok().map(|timed: Timed| timed.seconds);
                Ok((
                    row.get(0)?,
                    Latest { key: row.get_ref(1)?.as_str()?.parse().ok(), action, seconds, used: row.get(3)? },
                ))
            })?
            .collect::<rusqlite::Result<_>>()?;
        Ok(Index {
            latest: HashMap::from_iter(latest),
            exports: Exports(Table::read(&db, "exports", ["folder", "task", "tree"])?),
            digests: Table::read(&db, "digests", ["path", "stamp", "sha256"])?,
            checks: Table::read(&db, "checks", ["path", "stamps", "expected"])?,
            unsaved_hits: Mutex::default(),
            db: Mutex::new(db),
        })
    }

    fn query(&self, sql: &str, key: &Digest) -> Result<Option<String>> {
        let db = locked(&self.db);
        let found = db
            .prepare_cached(sql)
            .and_then(|mut query| query.query_row([key.to_string()], |row| row.get(0)).optional());
        found.context(|| "cannot read the store's index")
    }

    /// What this key produced, if any run has built it.
    pub fn action(&self, task: &str, key: &Digest) -> Result<Option<Action>> {
        match self.latest.get(task).filter(|latest| latest.key == Some(*key)) {
            Some(latest) => Ok(serde_json::from_str(&latest.action).ok()),
            None => self.stored_action(key),
        }
    }

    /// The same, looking past what was read at the start.
    pub fn stored_action(&self, key: &Digest) -> Result<Option<Action>> {
        let json = self.query("SELECT action FROM actions WHERE key = ?", key)?;
        Ok(json.and_then(|json| serde_json::from_str(&json).ok()))
    }

    /// How long the task took the last time, in seconds.
    pub fn last_duration(&self, task: &str) -> Option<f64> {
        self.latest.get(task)?.seconds
    }

    /// The document whose hash was the task's key the last time.
    pub fn last_document(&self, task: &str) -> Result<Option<String>> {
        match self.latest.get(task).and_then(|latest| latest.key) {
            Some(key) => self.query("SELECT document FROM actions WHERE key = ?", &key),
            None => Ok(None),
        }
    }

    /// Publishes a build. Its blobs must be in the store already.
    pub fn record(&self, task: &str, key: &Digest, document: &str, action: &Action) -> Result<()> {
        let key = key.to_string();
        let json = serde_json::to_string(action).context(|| "cannot record the build")?;
        self.write(|db| {
            let row = params![key, json, document, now()];
            db.prepare_cached("REPLACE INTO actions VALUES (?, ?, ?, ?)")?.execute(row)?;
            db.prepare_cached("REPLACE INTO tasks VALUES (?, ?)")?.execute([task, &key]).map(drop)
        })
    }

    /// Every action in the index at `path`, least recently used first. It needs no room on the disk, but no run may be
    /// using the store.
    pub fn usage(path: &Path) -> Result<Vec<Usage>> {
        if !path.exists() {
            return Ok(Vec::new());
        }
        match read_usage(path) {
            Err(error) if is_damaged(&error) => Ok(Vec::new()),
            usage => usage.context(|| format!("cannot read {}", path.display())),
        }
    }

    /// Forgets these actions, and what is known of files that are gone.
    pub fn forget(&self, keys: &[String]) -> Result<()> {
        self.write(|db| {
            for key in keys {
                db.prepare_cached("DELETE FROM actions WHERE key = ?")?.execute([key])?;
            }
            for table in [&self.digests, &self.checks] {
                for (path, _) in table.list().iter().filter(|(path, _)| !Path::new(path).exists()) {
                    table.remove(path);
                }
                table.save(db)?;
            }
            db.execute("DELETE FROM tasks WHERE key NOT IN (SELECT key FROM actions)", []).map(drop)
        })
    }

    /// Notes a cache hit, for the task's next reason and for `gc`.
    pub fn hit(&self, task: &str, key: &Digest) {
        let latest = self.latest.get(task).filter(|latest| latest.key == Some(*key));
        if latest.is_none_or(|latest| now() - latest.used > RENEW_AFTER.as_secs().cast_signed()) {
            locked(&self.unsaved_hits).push((task.to_owned(), key.to_string()));
        }
    }

    /// The file's digest, if it has not changed since it was hashed.
    pub fn known_digest(&self, path: &Path, metadata: &Metadata) -> Option<Digest> {
        let stamp = stamp(metadata);
        self.digests.get(path.to_str()?, |[known, sha256]| if *known == stamp { sha256.parse().ok() } else { None })
    }

    /// Notes a file's digest. Any later write to the file must be sure to change its stamp.
    pub fn remember_digest(&self, path: &Path, metadata: &Metadata, sha256: Digest) {
        if let Some(path) = path.to_str() {
            self.digests.set(path, [stamp(metadata), sha256.to_string()]);
        }
    }

    /// Whether `path` was found to be as `expected` when it had these same stamps.
    pub fn is_checked(&self, path: &Path, stamps: &Stamps, expected: &str) -> bool {
        let row = self.checks.get(&path.to_string_lossy(), |row| Some(row[0] == stamps.0 && row[1] == expected));
        row.unwrap_or(false)
    }

    /// Notes that `path` is as `expected`. The stamps must have been taken before it was looked at.
    pub fn remember_check(&self, path: &Path, stamps: Stamps, expected: String) {
        self.checks.set(&path.to_string_lossy(), [stamps.0, expected]);
    }

    /// Saves the cache hits, digests, checks and exports of this run.
    pub fn flush(&self) -> Result<()> {
        let hits = std::mem::take(&mut *locked(&self.unsaved_hits));
        let tables = [&self.digests, &self.checks, &self.exports.0];
        if hits.is_empty() && tables.iter().all(|table| table.is_saved()) {
            return Ok(());
        }
        self.write(|db| {
            for (task, key) in &hits {
                db.prepare_cached("REPLACE INTO tasks VALUES (?, ?)")?.execute([task, key])?;
                db.prepare_cached("UPDATE actions SET used = ? WHERE key = ?")?.execute(params![now(), key])?;
            }
            tables.iter().try_for_each(|table| table.save(db))
        })
    }

    fn write(&self, change: impl FnOnce(&Connection) -> rusqlite::Result<()>) -> Result<()> {
        let mut db = locked(&self.db);
        let transaction = db.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate);
        transaction
            .and_then(|transaction| change(&transaction).and_then(|()| transaction.commit()))
            .context(|| "cannot write the store's index")
    }
}

fn read_usage(path: &Path) -> rusqlite::Result<Vec<Usage>> {
    let db = Connection::open(path)?;
    // A connection that has the database to itself keeps the WAL's index in memory, not in a new file.
    db.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY")?;
    if db.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))? != FORMAT {
        return Ok(Vec::new());
    }
    let mut query = db.prepare("SELECT key, action, used FROM actions ORDER BY used, rowid")?;
    let rows = query.query_map([], |row| {
        let action = serde_json::from_str(row.get_ref(1)?.as_str()?).ok();
        Ok(Usage { key: row.get(0)?, action, used: row.get(2)? })
    })?;
    rows.collect()
}

fn is_damaged(error: &rusqlite::Error) -> bool {
    use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
    matches!(error.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase))
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}
