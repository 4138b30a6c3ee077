//! The history of runs, in SQLite.
//!
//! Each save is one transaction in a write-ahead log, so runs can share the file and a killed one loses nothing that
//! it had saved. A measurement is kept whole, as JSON; a summary beside it lets a report read a year of history without
//! touching a raw sample. Unlike the store's index, none of this can be worked out again, so it is never reset.

use super::{Finding, Measurement, Run, Status, check_format, format_1, natural_order};
use boardrig_core::{Cause, Context, Digest, Error, Result, fs, locked, text};
use rusqlite::{Connection, TransactionBehavior, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// Format 2 stores findings where format 1 stored sentences. Rows of format 1 stay, and are migrated as they are read.
const FORMAT: u64 = 2;
const SCHEMA: &str = "
    CREATE TABLE runs (id TEXT PRIMARY KEY, document TEXT NOT NULL);
    CREATE TABLE measurements (run TEXT NOT NULL, id TEXT NOT NULL, document TEXT NOT NULL, PRIMARY KEY (run, id));
    CREATE TABLE summaries (
        run TEXT NOT NULL, id TEXT NOT NULL, board TEXT, status TEXT NOT NULL, setup TEXT NOT NULL, metrics TEXT NOT NULL,
        PRIMARY KEY (run, id)
    ) WITHOUT ROWID;
    CREATE TABLE setups (digest TEXT PRIMARY KEY, document TEXT NOT NULL);
";

/// A project's `results.db`. Threads may share it.
pub struct Database {
    path: PathBuf,
    connection: Mutex<Connection>,
}

/// What a result depends on, apart from the board itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    #[serde(deserialize_with = "crate::format_1::pins")]
    pub pins: BTreeMap<String, String>,
    pub facts: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub commits: BTreeMap<String, String>,
}

impl Setup {
    /// The measurement's pins and lasting facts.
    pub fn of(measurement: &Measurement) -> Setup {
        // These differ from one measurement to the next without being the cause of anything.
        const VOLATILE: [&str; 4] = ["boot_id", "clock_skew", "load", "uptime"];
        let mut facts = measurement.conditions.facts.clone();
        facts.retain(|name, _| !VOLATILE.contains(&name.as_str()));
        Setup { pins: measurement.provenance.pins.clone(), facts, commits: measurement.provenance.commits.clone() }
    }
}

/// A measurement without its samples.
pub struct Past {
    pub id: String,
    pub board: Option<String>,
    pub status: Status,
    /// Names the setup for `Database::setup`.
    pub setup: String,
    /// Each metric's value and unit.
    pub metrics: HashMap<String, (f64, Option<String>)>,
}

impl Database {
    /// Creates the file if there is none, and refuses one of a later format.
    pub fn open(state_dir: &Path) -> Result<Database> {
        let path = state_dir.join("results.db");
        // Switching a new database to WAL does not wait for other connections, so openings take turns.
        let _turn = fs::lock(&path.with_extension("lock"), "the results", &Default::default())?;
        let connection = Connection::open(&path).context(|| format!("cannot open {}", path.display()))?;
        let database = Database { path, connection: Mutex::new(connection) };
        let format = database.with(|connection| {
            connection.busy_timeout(std::time::Duration::from_secs(300))?;
            let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
            if format == 0 {
                connection.execute_batch(&format!(
                    "PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT"
                ))?;
            } else if u64::from(format) < FORMAT {
                // An earlier version would not see the findings of new rows, and would report their cells as passed.
                connection.execute_batch(&format!("PRAGMA user_version = {FORMAT}"))?;
            }
            connection.execute_batch("PRAGMA synchronous = NORMAL")?;
            Ok(format)
        })?;
        check_format(database.path.display(), format.into(), FORMAT)?;
        Ok(database)
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&mut locked(&self.connection)).map_err(|cause| {
            use rusqlite::ErrorCode::{DatabaseCorrupt, DiskFull, NotADatabase};
            let error = Error::failed(format!("cannot use {}: {cause}", self.path.display()));
            match cause.sqlite_error_code() {
                Some(DatabaseCorrupt | NotADatabase) => error
                    .help("it is damaged: move it aside, and bring the history back with `boardrig results import`"),
                Some(DiskFull) => error.help("the disk is full: free some space, for example with `boardrig gc`"),
                _ => error,
            }
        })
    }

    fn transaction(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<()>) -> Result<()> {
        self.with(|connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            work(&transaction)?;
            transaction.commit()
        })
    }

    /// Stores a run's record, and leaves its measurements as they are.
    pub fn save_run(&self, run: &Run) -> Result<()> {
        self.with(|connection| insert_run(connection, run))
    }

    /// Replaces the measurement of the same id in that run.
    pub fn save(&self, run_id: &str, measurement: &Measurement) -> Result<()> {
        self.transaction(|connection| insert(connection, run_id, measurement))
    }

    /// Stores a whole run at once, in place of any with its id.
    pub fn replace(&self, run: &Run, measurements: &[Measurement]) -> Result<()> {
        self.transaction(|connection| {
            delete(connection, &run.id)?;
            insert_run(connection, run)?;
            measurements.iter().try_for_each(|measurement| insert(connection, &run.id, measurement))
        })
    }

    /// Deletes a run with its measurements.
    pub fn remove(&self, run_id: &str) -> Result<()> {
        self.transaction(|connection| delete(connection, run_id))
    }

    /// Runs and imported publications, oldest first.
    pub fn everything(&self) -> Result<Vec<Run>> {
        let mut runs: Vec<Run> = self.documents("SELECT document FROM runs", [])?;
        runs.sort_by(|a, b| (a.started, &a.id).cmp(&(b.started, &b.id)));
        Ok(runs)
    }

    /// Oldest first.
    pub fn runs(&self) -> Result<Vec<Run>> {
        Ok(self.everything()?.into_iter().filter(|run| !run.published).collect())
    }

    /// The run with this id, or with an id that alone starts or ends so. `None` and `latest` mean the latest run, and
    /// `previous` the one before it.
    pub fn run(&self, id: Option<&str>) -> Result<Run> {
        let all = self.everything()?;
        let id = id.unwrap_or("latest");
        let mut newest = all.iter().rev().filter(|run| !run.published);
        let found: Vec<&Run> = match (id, all.iter().find(|run| run.id == id)) {
            (_, Some(run)) => vec![run],
            ("latest", _) => newest.next().or(all.last()).into_iter().collect(),
            ("previous", _) => newest.nth(1).into_iter().collect(),
            _ => all.iter().filter(|run| id.len() >= 4 && (run.id.starts_with(id) || run.id.ends_with(id))).collect(),
        };
        match found[..] {
            [run] => Ok(run.clone()),
            [] if all.is_empty() => Err(Error::usage("this project has no results yet")
                .help("measure something with `boardrig run`, or load results with `boardrig results import`")),
            [] => Err(Error::usage(format!("there is no run `{id}`"))
                .because(Cause::Missing)
                .help("`boardrig results` lists the runs")),
            _ => Err(Error::usage(format!("`{id}` fits more than one run"))
                .help(format!("choose from: {}", text::list(found.iter().map(|run| &run.id))))),
        }
    }

    /// Sorted by id.
    pub fn measurements(&self, run_id: &str) -> Result<Vec<Measurement>> {
        let mut all: Vec<Measurement> = self.documents("SELECT document FROM measurements WHERE run = ?1", [run_id])?;
        for measurement in &mut all {
            format_1::migrate(measurement);
        }
        all.sort_by_cached_key(|measurement| natural_order(&measurement.id));
        Ok(all)
    }

    /// A run's measurements without their samples, which is much less to read.
    pub fn summaries(&self, run_id: &str) -> Result<Vec<Past>> {
        let query = "SELECT id, board, json_quote(status), setup, metrics FROM summaries WHERE run = ?1";
        self.with(|connection| connection.prepare_cached(query)?.query_map([run_id], summary)?.collect())
    }

    /// The setup that a summary names.
    pub fn setup(&self, digest: &str) -> Result<Setup> {
        Ok(self.documents("SELECT document FROM setups WHERE digest = ?1", [digest])?.pop().unwrap_or_default())
    }

    fn documents<T: DeserializeOwned>(&self, query: &str, values: impl rusqlite::Params) -> Result<Vec<T>> {
        self.with(|connection| connection.prepare_cached(query)?.query_map(values, |row| decode(row, 0))?.collect())
    }
}

fn summary(row: &rusqlite::Row) -> rusqlite::Result<Past> {
    let status = decode(row, 2)?;
    Ok(Past { id: row.get(0)?, board: row.get(1)?, status, setup: row.get(3)?, metrics: decode(row, 4)? })
}

fn decode<T: DeserializeOwned>(row: &rusqlite::Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?)
        .map_err(|cause| rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, cause.into()))
}

fn encode(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))
}

fn delete(connection: &Connection, run_id: &str) -> rusqlite::Result<()> {
    let rows = ["measurements WHERE run", "summaries WHERE run", "runs WHERE id"];
    rows.iter().try_for_each(|rows| connection.execute(&format!("DELETE FROM {rows} = ?1"), [run_id]).map(drop))
}

fn insert_run(connection: &Connection, run: &Run) -> rusqlite::Result<()> {
    connection.execute("REPLACE INTO runs VALUES (?1, ?2)", [&run.id, &encode(run)?]).map(drop)
}

fn insert(connection: &Connection, run_id: &str, measurement: &Measurement) -> rusqlite::Result<()> {
    let cell = finite(measurement.clone());
    let setup = encode(&Setup::of(&cell))?;
    let digest = Digest::of(&setup).short();
    let metrics: BTreeMap<_, _> =
        cell.metrics.iter().map(|(name, metric)| (name, (metric.value, &metric.unit))).collect();
    let status = if cell.status == Status::Measured && !cell.is_valid() { Status::Invalid } else { cell.status };
    connection.prepare_cached("INSERT OR IGNORE INTO setups VALUES (?1, ?2)")?.execute(params![digest, setup])?;
    let whole = params![run_id, cell.id, encode(&cell)?];
    connection.prepare_cached("REPLACE INTO measurements VALUES (?1, ?2, ?3)")?.execute(whole)?;
    let summary = params![run_id, cell.id, cell.board.name, status.name(), digest, encode(&metrics)?];
    connection.prepare_cached("REPLACE INTO summaries VALUES (?1, ?2, ?3, ?4, ?5, ?6)")?.execute(summary).map(drop)
}

/// JSON has no NaN or infinity, and one of them would make the whole run unreadable.
fn finite(mut cell: Measurement) -> Measurement {
    let unsound = cell.metrics.extract_if(.., |_, metric| {
        let samples = metric.invocations.iter().flat_map(|one| one.samples.iter().chain(&one.warmup));
        !samples.chain([&metric.value]).all(|value| value.is_finite())
    });
    let notes = Vec::from_iter(unsound.map(|(name, _)| format!("{name} was not a finite number, and is left out")));
    cell.add_notes(notes);
    for finding in &mut cell.judgement.findings {
        if finding.movement().is_some_and(|movement| !movement.value.is_finite()) {
            *finding = Finding::Text { category: finding.category(), text: finding.to_string() };
        }
    }
    for attempt in &mut cell.judgement.earlier_attempts {
        attempt.values.retain(|_, value| value.is_finite());
    }
    for series in &mut cell.conditions.telemetry {
        series.points.retain(|(_, value)| value.is_finite());
    }
    cell
}
