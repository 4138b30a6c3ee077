//! The JSON export: whole runs, with nothing left out, so that an import elsewhere gives the same history.
//!
//! Both ways hold one run in memory at a time. An import reads the file twice, and stores nothing unless all of it is sound.

use super::{Database, Measurement, Run, check_format};
use crate::format_1::Exported;
use boardrig_core::{Context, Error, Result};
use serde::de::{self, DeserializeSeed, IgnoredAny};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::io::{BufRead, Write};

/// Keys may be added within a format, as `findings` and a metric's `role` were.
const FORMAT: u64 = 1;
const FAILED: &str = "cannot write the export";

#[derive(Serialize, Deserialize)]
struct Entry<M = Measurement> {
    run: Run,
    measurements: Vec<M>,
}

/// One line for each run.
pub fn export(database: &Database, runs: &[Run], mut to: impl Write) -> Result<()> {
    write!(to, "{{\"format\":{FORMAT},\"runs\":[").context(|| FAILED)?;
    for (index, run) in runs.iter().enumerate() {
        let cells = database.measurements(&run.id)?;
        let entry = Entry { run: run.clone(), measurements: cells.iter().map(Exported::from).collect() };
        let line = serde_json::to_string(&entry).context(|| FAILED)?;
        write!(to, "{}\n{line}", if index == 0 { "" } else { "," }).context(|| FAILED)?;
    }
    writeln!(to, "\n]}}").and_then(|()| to.flush()).context(|| FAILED)
}

/// The ids of the runs in an export.
#[derive(Default, Serialize)]
pub struct Imported {
    pub added: Vec<String>,
    /// Runs that were here already, and stay as they are.
    pub known: Vec<String>,
}

/// `open` gives the export from its start, each time that it is called.
pub fn import<R: BufRead>(database: &Database, name: &str, open: impl Fn() -> Result<R>) -> Result<Imported> {
    read(name, open()?, &mut |entry| check(&entry).map_err(|error| error.during(name)))?;
    let here: HashMap<String, Run> = database.everything()?.into_iter().map(|run| (run.id.clone(), run)).collect();
    let mut imported = Imported::default();
    read(name, open()?, &mut |Entry { run, measurements }| {
        // A run that was resumed elsewhere has finished later there.
        if here.get(&run.id).is_some_and(|ours| ours.finished >= run.finished) {
            imported.known.push(run.id);
        } else {
            database.replace(&run, &measurements)?;
            imported.added.push(run.id);
        }
        Ok(())
    })?;
    Ok(imported)
}

fn check(entry: &Entry) -> Result<()> {
    let id = &entry.run.id;
    // The id names the folder of the run's reports.
    if !boardrig_recipe::is_name(id) || id == "latest" {
        return Err(Error::usage(format!("`{id}` is not a run's id")).help("use letters, digits and dashes"));
    }
    let mut seen = HashSet::new();
    match entry.measurements.iter().find(|cell| cell.id.is_empty() || !seen.insert(&cell.id)) {
        Some(cell) => Err(Error::usage(format!("run {id} has an empty or repeated cell id `{}`", cell.id))),
        None => Ok(()),
    }
}

fn read(name: &str, from: impl BufRead, each: &mut dyn FnMut(Entry) -> Result<()>) -> Result<()> {
    let mut reader = Reader { name, each, expected: "an object with `format` and `runs`", refusal: None };
    let mut json = serde_json::Deserializer::from_reader(from);
    de::Deserializer::deserialize_map(&mut json, &mut reader).and_then(|()| json.end()).map_err(|cause| {
        reader.refusal.unwrap_or_else(|| {
            Error::usage(format!("{name} is not an export of results: {cause}"))
                .help("make one with `boardrig results export`; published figures go in a .csv file")
        })
    })
}

/// Walks the document and its list of runs, handing each run on as soon as it is read.
struct Reader<'a> {
    name: &'a str,
    each: &'a mut dyn FnMut(Entry) -> Result<()>,
    /// What comes next in the document, for the message if something else does.
    expected: &'static str,
    refusal: Option<Error>,
}

impl Reader<'_> {
    fn stop_at<E: de::Error>(&mut self, outcome: Result<()>) -> Result<(), E> {
        outcome.map_err(|error| E::custom(self.refusal.insert(error)))
    }
}

/// Reads the value of `runs`.
impl<'de> DeserializeSeed<'de> for &mut Reader<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.expected = "a list of runs";
        deserializer.deserialize_seq(self)
    }
}

impl<'de> de::Visitor<'de> for &mut Reader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut missing = vec!["format", "runs"];
        while let Some(key) = map.next_key::<String>()? {
            missing.retain(|wanted| *wanted != key);
            match key.as_str() {
                "format" => self.stop_at(check_format(self.name, map.next_value()?, FORMAT))?,
                "runs" => map.next_value_seed(&mut *self)?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        missing.first().map_or(Ok(()), |key| Err(de::Error::missing_field(key)))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut runs: A) -> Result<(), A::Error> {
        while let Some(entry) = runs.next_element()? {
            let outcome = (self.each)(entry);
            self.stop_at(outcome)?;
        }
        Ok(())
    }
}
