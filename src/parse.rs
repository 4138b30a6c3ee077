//! `boardrig parse`.

use super::context::{Context, table};
use super::diagnostic;
use boardrig_core::{Error, Result};
use boardrig_recipe::{Kind, Parser, Project, Take, Typed};
use boardrig_results::metrics::definitions::LATENCY;
use boardrig_results::metrics::{self, Reading};
use serde_json::{Map, Value, json};
use std::io::Read;
use std::path::{Path, PathBuf};

const LARGEST_LOG: u64 = 256 << 20;

/// Print what a parser reads from a saved log; needs no project
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  boardrig parse\n  boardrig parse hb-mapper makertbin.log")]
pub struct Args {
    /// A parser of the project or the catalog [default: list them]
    #[arg(requires = "file")]
    parser: Option<String>,
    /// The log, or `-` for stdin
    file: Option<PathBuf>,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    // A log can be read while other recipes are half written.
    let mut errors = Vec::new();
    let project = match context.root() {
        Ok(root) => Project::load(root, &mut errors),
        Err(_) => Project::of_catalog(context.dir.clone(), &mut errors),
    };
    let Some(project) = project else { return context.refuse(errors).map(|()| 2) };
    let Some((name, file)) = args.parser.zip(args.file) else {
        let all =
            || project.of_kind(Kind::Parser).map(|one| (one.name.as_str(), one.description().unwrap_or_default()));
        context.output(
            || json!({"parsers": Vec::from_iter(all().map(|(name, about)| json!({"name": name, "description": about})))}),
            || table(&["parser", "reads"], all().map(|(name, about)| vec![name.to_owned(), about.to_owned()])),
        );
        return Ok(0);
    };
    let recipe = project.find(name.trim_start_matches("parser/"), &[Kind::Parser], None);
    if !recipe.as_ref().is_ok_and(|recipe| !recipe.damaged) {
        context.refuse(errors)?;
    }
    let parser = Parser::of(recipe?).ok_or_else(|| Error::usage(format!("parser `{name}` cannot be read")))?;
    let mut reading = metrics::read(parser, &load(context, &file)?)?;
    // An excerpt may lack some metrics, but a log that has none is not this tool's.
    if reading.parsed.metrics.is_empty() && reading.rows.is_empty() && reading.failure.is_none() {
        reading.failure = reading.missing.first().map(|(_, absent)| absent.clone());
    }
    let values = values(parser, &reading);
    match &reading.failure {
        Some(error) => diagnostic::say(&diagnostic::render(error)),
        None => reading.missing.first().into_iter().for_each(|(_, absent)| {
            diagnostic::say(&diagnostic::warning(&format!("a task with this output would fail: {absent}")));
        }),
    }
    context.output(|| document(parser, &reading, values.clone()), || listing(&reading, &values));
    Ok(reading.failure.map_or(0, |error| error.class.exit_code()))
}

fn load(context: &Context, file: &Path) -> Result<Vec<u8>> {
    let path = if file == Path::new("-") { "/dev/stdin".into() } else { context.path(file) };
    let mut log = Vec::new();
    std::fs::File::open(path)
        .and_then(|source| source.take(LARGEST_LOG + 1).read_to_end(&mut log))
        .map_err(|cause| Error::usage(format!("cannot read {}: {cause}", file.display())))?;
    if log.len() as u64 > LARGEST_LOG {
        let error = Error::usage(format!("{} is over {} MiB", file.display(), LARGEST_LOG >> 20));
        return Err(error.help("cut it down to one run of the tool"));
    }
    if log.starts_with(b"\xff\xfe") || log.starts_with(b"\xfe\xff") {
        return Err(Error::usage(format!("{} is UTF-16 text", file.display())).help("save it as UTF-8"));
    }
    Ok(log)
}

fn values(parser: &Parser, reading: &Reading) -> Map<String, Value> {
    let number =
        |value: &f64| if value.fract() == 0.0 && value.abs() < 1e15 { json!(*value as i64) } else { json!(value) };
    let value = |name: &String, samples: &[f64]| match (parser.metrics[name].take, samples) {
        (Take::Any, [only]) => json!(*only != 0.0),
        (take, [only]) if take != Take::List => number(only),
        _ => samples.iter().map(number).collect(),
    };
    reading.parsed.metrics.iter().map(|(name, samples)| (name.clone(), value(name, samples))).collect()
}

fn document(parser: &Parser, reading: &Reading, mut all: Map<String, Value>) -> Value {
    let latency = parser.metrics.get(LATENCY.name).filter(|_| all.contains_key(LATENCY.name));
    let extra = [
        ("statistic", latency.map(|rule| json!(rule.statistic.as_deref().unwrap_or("single run")))),
        ("scope", latency.and_then(|rule| rule.scope.as_ref()).map(|scope| json!(scope))),
        ("rows", (!reading.rows.is_empty()).then(|| json!(reading.rows))),
        ("facts", (!reading.parsed.facts.is_empty()).then(|| json!(reading.parsed.facts))),
        ("missing", (!reading.missing.is_empty()).then(|| reading.missing.keys().cloned().collect())),
        ("failed", reading.failure.as_ref().map(|_| json!(true))),
        ("error", reading.failure.as_ref().map(|error| json!(error.message))),
    ];
    all.extend(extra.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
    all.into()
}

fn listing(reading: &Reading, values: &Map<String, Value>) -> String {
    let shown = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let metrics = values.iter().map(|(name, value)| vec![name.clone(), shown(value)]);
    let facts = reading.parsed.facts.iter().map(|(name, fact)| vec![name.clone(), fact.clone()]);
    let all: Vec<_> = metrics.chain(facts).collect();
    let mut tables = Vec::from_iter((!all.is_empty()).then(|| table(&["name", "value"], all)));
    if let Some(first) = reading.rows.first() {
        let header: Vec<&str> = first.keys().map(String::as_str).collect();
        let row =
            |row: &Map<String, Value>| header.iter().map(|key| row.get(*key).map(shown).unwrap_or_default()).collect();
        tables.push(table(&header, reading.rows.iter().map(row)));
    }
    if tables.is_empty() && reading.failure.is_none() {
        "no failure, and no metric".to_owned()
    } else {
        tables.join("\n")
    }
}
