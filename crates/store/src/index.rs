//! The store's memory, in SQLite: what each key produced, which key each task last had, files' digests, and what is
//! in `out/`.
//!
//! All of it can be worked out again, so an index of another format or a damaged one is started afresh.

use super::Tree;
use super::exports::Exports;
use boardrig_core::{Context, Digest, Result, fs, locked};
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

const FORMAT: i64 = 1;
const SCHEMA: &str = "
    CREATE TABLE actions (key TEXT PRIMARY KEY, action TEXT NOT NULL, document TEXT NOT NULL, used INTEGER NOT NULL);
    CREATE TABLE tasks (id TEXT PRIMARY KEY, key TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE digests (path TEXT PRIMARY KEY, stamp TEXT NOT NULL, sha256 TEXT NOT NULL) WITHOUT ROWID;
";
/// A cache hit renews an action's age at most this often, so that a run with nothing to do writes nothing.
pub const RENEW_AFTER: Duration = Duration::from_secs(3600);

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

struct Latest {
    key: String,
    action: Option<Action>,
    used: i64,
}

pub struct Index {
    pub exports: Exports,
    db: Mutex<Connection>,
    /// Each task's last action, and the known digests, read once so that a run with nothing to do makes no query.
    latest: HashMap<String, Latest>,
    digests: Mutex<HashMap<String, (String, Digest)>>,
    /// Writes that only save time later, kept for `flush`.
    unsaved_digests: Mutex<Vec<String>>,
    unsaved_hits: Mutex<Vec<(String, String)>>,
}

impl Index {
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
        let latest = db
            .prepare("SELECT id, key, action, used FROM tasks JOIN actions USING (key)")?
            .query_map([], |row| {
                Ok((
                    row.get(0)?,
                    Latest {
                        key: row.get(1)?,
                        action: serde_json::from_str(row.get_ref(2)?.as_str()?).ok(),
                        used: row.get(3)?,
                    },
                ))
            })?
            .collect::<rusqlite::Result<_>>()?;
        let digests = db
            .prepare("SELECT path, stamp, sha256 FROM digests")?
            .query_map([], |row| Ok((row.get::<_, String>(0)?, row.get::<_, String>(1)?, row.get::<_, String>(2)?)))?
            .filter_map(|row| row.map(|(path, stamp, sha256)| Some((path, (stamp, sha256.parse().ok()?)))).transpose())
            .collect::<rusqlite::Result<_>>()?;
        let (unsaved_digests, unsaved_hits) = Default::default();
        let exports = Exports::read(&db)?;
        Ok(Index { exports, db: Mutex::new(db), latest, digests: Mutex::new(digests), unsaved_digests, unsaved_hits })
    }

    fn query(&self, sql: &str, parameter: &str) -> Result<Option<String>> {
        let db = locked(&self.db);
        let found =
            db.prepare_cached(sql).and_then(|mut query| query.query_row([parameter], |row| row.get(0)).optional());
        found.context(|| "cannot read the store's index")
    }

    /// What this key produced, if any run has built it.
    pub fn action(&self, task: &str, key: &Digest) -> Result<Option<Action>> {
        let key = key.to_string();
        match self.latest.get(task).filter(|latest| latest.key == key) {
            Some(latest) => Ok(latest.action.clone()),
            None => self.stored_action(&key),
        }
    }

    /// The same, looking past what was read at the start.
    pub fn stored_action(&self, key: &str) -> Result<Option<Action>> {
        let json = self.query("SELECT action FROM actions WHERE key = ?", key)?;
        Ok(json.and_then(|json| serde_json::from_str(&json).ok()))
    }

    /// How long the task took the last time, in seconds.
    pub fn last_duration(&self, task: &str) -> Option<f64> {
        Some(self.latest.get(task)?.action.as_ref()?.seconds)
    }

    /// The document whose hash was the task's key the last time.
    pub fn last_document(&self, task: &str) -> Result<Option<String>> {
        match self.latest.get(task) {
            Some(latest) => self.query("SELECT document FROM actions WHERE key = ?", &latest.key),
            None => Ok(None),
        }
    }

    /// Publishes a build. Its blobs must be in the store already.
    pub fn record(&self, task: &str, key: &Digest, document: &str, action: &Action) -> Result<()> {
        let (key, json) = (key.to_string(), serde_json::to_string(action).context(|| "cannot record the build")?);
        self.write(|db| {
            db.prepare_cached("REPLACE INTO actions VALUES (?, ?, ?, ?)")?.execute(params![
                key,
                json,
                document,
                now()
            ])?;
            db.prepare_cached("REPLACE INTO tasks VALUES (?, ?)")?.execute([task, &key]).map(drop)
        })
    }

    /// Every action in the index at `path`, least recently used first. It needs no room on the disk, but no run may be
    /// using the store.
    pub fn usage(path: &Path) -> Result<Vec<Usage>> {
        let read = || {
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
        };
        if !path.exists() {
            return Ok(Vec::new());
        }
        match read() {
            Err(error) if is_damaged(&error) => Ok(Vec::new()),
            usage => usage.context(|| format!("cannot read {}", path.display())),
        }
    }

    /// Forgets these actions, and the digests of files that are gone.
    pub fn forget(&self, keys: &[String]) -> Result<()> {
        let digests = locked(&self.digests);
        self.write(|db| {
            for key in keys {
                db.prepare_cached("DELETE FROM actions WHERE key = ?")?.execute([key])?;
            }
            for path in digests.keys().filter(|path| !Path::new(path).exists()) {
                db.prepare_cached("DELETE FROM digests WHERE path = ?")?.execute([path])?;
            }
            db.execute("DELETE FROM tasks WHERE key NOT IN (SELECT key FROM actions)", []).map(drop)
        })
    }

    /// Notes a cache hit, for the task's next reason and for `gc`.
    pub fn hit(&self, task: &str, key: &Digest) {
        let key = key.to_string();
        if self
            .latest
            .get(task)
            .is_none_or(|latest| latest.key != key || now() - latest.used > RENEW_AFTER.as_secs().cast_signed())
        {
            locked(&self.unsaved_hits).push((task.to_owned(), key));
        }
    }

    pub fn known_digest(&self, path: &Path, metadata: &Metadata) -> Option<Digest> {
        let stamp = stamp(metadata);
        locked(&self.digests).get(path.to_str()?).filter(|known| known.0 == stamp).map(|known| known.1)
    }

    pub fn remember_digest(&self, path: &Path, metadata: &Metadata, sha256: Digest) {
        if let Some(path) = path.to_str() {
            locked(&self.digests).insert(path.to_owned(), (stamp(metadata), sha256));
            locked(&self.unsaved_digests).push(path.to_owned());
        }
    }

    /// Saves the cache hits, digests and exports of this run.
    pub fn flush(&self) -> Result<()> {
        let hits = std::mem::take(&mut *locked(&self.unsaved_hits));
        let paths = std::mem::take(&mut *locked(&self.unsaved_digests));
        if hits.is_empty() && paths.is_empty() && self.exports.is_saved() {
            return Ok(());
        }
        let digests = locked(&self.digests);
        self.write(|db| {
            for (task, key) in &hits {
                db.prepare_cached("REPLACE INTO tasks VALUES (?, ?)")?.execute([task, key])?;
                db.prepare_cached("UPDATE actions SET used = ? WHERE key = ?")?.execute(params![now(), key])?;
            }
            for (path, (stamp, sha256)) in paths.iter().filter_map(|path| digests.get_key_value(path)) {
                db.prepare_cached("REPLACE INTO digests VALUES (?, ?, ?)")?.execute([
                    path,
                    stamp,
                    &sha256.to_string(),
                ])?;
            }
            self.exports.save(db)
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

fn is_damaged(error: &rusqlite::Error) -> bool {
    use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
    matches!(error.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase))
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// The change time is part of it, since no program can set that back.
pub fn stamp(file: &Metadata) -> String {
    format!(
        "{} {} {}.{} {}.{}",
        file.ino(),
        file.len(),
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec()
    )
}

/// Whether the file's last change was old enough at that moment that another one would get a different change time.
pub fn had_settled(file: &Metadata, at: SystemTime) -> bool {
    let tick = if file.ctime_nsec() == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
    let changed = Duration::new(file.ctime().max(0).unsigned_abs(), file.ctime_nsec().try_into().unwrap_or(0));
    at.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|at| at > changed + tick)
}
