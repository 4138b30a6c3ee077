//! `boardrig parse`: runs one parser over a saved log, as a task would over its output, so that a parser can be written
//! without a board.

use super::context::{Context, table};
use super::diagnostic;
use boardrig_core::{Error, Result};
use boardrig_recipe::{Kind, Parser, Project, Take, Typed};
use boardrig_results::metrics::definitions::LATENCY;
use boardrig_results::metrics::{self, Reading};
use serde_json::{Map, Value, json};
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_LOG_BYTES: u64 = 256 << 20;

/// Print what a parser reads from a saved log; needs no project
#[derive(clap::Args)]
#[command(after_help = "With --json each metric is a number, or a list if it has several samples. `statistic`
and `scope` describe `latency_ms`, `missing` lists the metrics that a task would fail without, and
`rows`, `facts`, `failed` and `error` appear where they apply.

Examples:
  boardrig parse
  boardrig parse hb-mapper makertbin.log")]
pub struct Args {
    /// A parser of the project or the catalog [default: list them]
    #[arg(requires = "file")]
    parser: Option<String>,
    /// The log, of up to 256 MiB, or `-` for stdin
    file: Option<PathBuf>,
}

/// Prints what the parser reads, and exits as a task with that output would on a failure.
pub fn run(args: Args, context: &Context) -> Result<u8> {
    // A log can be read while other recipes are half written.
    let mut errors = Vec::new();
    let project = match context.root() {
        Ok(root) => Project::load(root, &mut errors),
        Err(_) => Project::of_catalog(context.dir.clone(), &mut errors),
    };
    let Some(project) = project else { return context.refuse(errors).map(|()| 2) };
    let Some((name, file)) = args.parser.zip(args.file) else {
        let all = project.of_kind(Kind::Parser);
        let parsers = Vec::from_iter(all.map(|one| [one.name.as_str(), one.description().unwrap_or_default()]));
        let objects = Vec::from_iter(parsers.iter().map(|[name, about]| json!({"name": name, "description": about})));
        let rows = parsers.iter().map(|row| row.map(str::to_owned).to_vec());
        context.output(|| json!({"parsers": objects}), || table(&["parser", "reads"], rows));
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
    if let Some(error) = &reading.failure {
        diagnostic::say(&diagnostic::render(error));
    } else if let Some((_, absent)) = reading.missing.first() {
        diagnostic::say(&diagnostic::warning(&format!("a task with this output would fail: {absent}")));
    }
    context.output(|| document(parser, &reading, values.clone()), || listing(&reading, &values));
    Ok(reading.failure.map_or(0, |error| error.class.exit_code()))
}

fn load(context: &Context, file: &Path) -> Result<Vec<u8>> {
    let path = if file == Path::new("-") { "/dev/stdin".into() } else { context.path(file) };
    let mut log = Vec::new();
    std::fs::File::open(path)
        .and_then(|source| source.take(MAX_LOG_BYTES + 1).read_to_end(&mut log))
        .map_err(|cause| Error::usage(format!("cannot read {}: {cause}", file.display())))?;
    if log.len() as u64 > MAX_LOG_BYTES {
        let error = Error::usage(format!("{} is over {} MiB", file.display(), MAX_LOG_BYTES >> 20));
        return Err(error.help("cut it down to one run of the tool"));
    }
    if log.starts_with(b"\xff\xfe") || log.starts_with(b"\xfe\xff") {
        return Err(Error::usage(format!("{} is UTF-16 text", file.display())).help("save it as UTF-8"));
    }
    Ok(log)
}

/// A whole number is written without a fraction.
fn number(value: &f64) -> Value {
    if value.fract() == 0.0 && value.abs() < 1e15 { json!(*value as i64) } else { json!(value) }
}

/// Each metric as a truth value, a number or a list, as its rule takes it.
fn values(parser: &Parser, reading: &Reading) -> Map<String, Value> {
    let values = reading.parsed.metrics.iter().map(|(name, samples)| match (parser.metrics[name].take, &samples[..]) {
        (Take::Any, [only]) => json!(*only != 0.0),
        (take, [only]) if take != Take::List => number(only),
        _ => samples.iter().map(number).collect(),
    });
    reading.parsed.metrics.keys().cloned().zip(values).collect()
}

fn document(parser: &Parser, reading: &Reading, mut all: Map<String, Value>) -> Value {
    let latency = if all.contains_key(LATENCY.name) { parser.metrics.get(LATENCY.name) } else { None };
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

/// A value as a table shows it: a string has no quotes.
fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn listing(reading: &Reading, values: &Map<String, Value>) -> String {
    let metrics = values.iter().map(|(name, value)| vec![name.clone(), plain(value)]);
    let facts = reading.parsed.facts.iter().map(|(name, fact)| vec![name.clone(), fact.clone()]);
    let all: Vec<_> = metrics.chain(facts).collect();
    let mut tables = if all.is_empty() { Vec::new() } else { vec![table(&["name", "value"], all)] };
    if let Some(first) = reading.rows.first() {
        let header: Vec<&str> = first.keys().map(String::as_str).collect();
        let rows = reading.rows.iter().map(|row| first.keys().map(|key| row.get(key).map_or(String::new(), plain)));
        tables.push(table(&header, rows.map(Vec::from_iter)));
    }
    let is_blank = tables.is_empty() && reading.failure.is_none();
    if is_blank { "no failure, and no metric".to_owned() } else { tables.join("\n") }
}
