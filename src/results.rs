//! `boardrig results`: lists the stored runs, and carries them out and in. The formats are in `boardrig_results`;
//! this file deals with arguments, files, pipes and compression.

use super::context::{Context, table};
use boardrig_core::{Class, Context as _, Error, Result, fs, stream, text};
use boardrig_engine::sharing;
use boardrig_results::{Database, Flag, Run, Status, Verdict, archive, csv_export, published};
use serde_json::json;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

/// Published figures are typed by people, so a larger file is something else.
const MAX_CSV_BYTES: u64 = 16 << 20;

/// List, export and import stored results
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boardrig results latest
  boardrig results export --last 30 month.csv
  boardrig results import other-lab.json")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// List the cells of this run, or of `latest` [default: list the runs]
    run: Option<String>,
    #[command(flatten)]
    choice: Choice,
}

#[derive(clap::Args)]
struct Choice {
    /// Only this run; may be repeated
    #[arg(long = "run", value_name = "ID", global = true)]
    runs: Vec<String>,
    /// Only the latest N runs
    #[arg(long, value_name = "N", global = true, conflicts_with = "runs")]
    last: Option<std::num::NonZeroUsize>,
    /// csv has a row for each metric; json has everything, and can be imported
    #[arg(long, global = true)]
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Csv,
    Json,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the runs
    List,
    /// Write results to a file, or to stdout
    Export {
        /// A name that ends in .csv or .tsv gives a table, and one that ends in .gz is compressed
        file: Option<PathBuf>,
    },
    /// Add the runs of a JSON export, or published figures from a .csv file
    Import {
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Exchange runs with the shared cache, as `run` does
    Sync,
    /// Delete a run, or imported published figures
    Remove { id: String },
}

impl Choice {
    /// The runs that were chosen, or else all of them.
    fn load(&self, database: &Database) -> Result<Vec<Run>> {
        match self.last {
            Some(last) => database.runs().map(|mut runs| runs.split_off(runs.len().saturating_sub(last.get()))),
            None if self.runs.is_empty() => database.everything(),
            None => self.runs.iter().map(|id| database.run(Some(id))).collect(),
        }
    }
}

/// Does the action, or lists the runs or their cells.
pub fn run(args: Args, context: &Context) -> Result<u8> {
    let database = context.database()?;
    let mut choice = args.choice;
    choice.runs.extend(args.run);
    match args.action {
        Some(Action::Import { files }) => import(&database, &files, choice.format, context)?,
        Some(Action::Sync) => return sync(&database, context),
        Some(Action::Remove { id }) => {
            let run = database.run(Some(&id))?;
            database.remove(&run.id)?;
            context.output(|| json!({"removed": run.id}), || format!("removed {}", run.id));
        }
        Some(Action::Export { file: Some(file) }) if file != Path::new("-") => {
            let runs = choice.load(&database)?;
            export(&database, &runs, &context.path(&file), choice.format.unwrap_or(format_of(&file)))?;
            let said = format!("exported {} to {}", text::count(runs.len(), "run"), file.display());
            context.output(|| json!({"runs": runs.len(), "file": file.to_string_lossy()}), || said);
        }
        action if context.json || choice.format.is_some() || matches!(action, Some(Action::Export { .. })) => {
            write(
                &database,
                &choice.load(&database)?,
                choice.format.unwrap_or(Format::Json),
                b',',
                BufWriter::new(Stdout),
            )?;
        }
        _ if choice.runs.is_empty() => context.print(&list_runs(&database, &choice.load(&database)?)?),
        _ => {
            for run in choice.load(&database)? {
                context.print(&list_cells(&database, &run)?);
            }
        }
    }
    Ok(0)
}

fn sync(database: &Database, context: &Context) -> Result<u8> {
    let none = Error::usage("this project has no shared cache, or it is off").help("set `cache` in boardrig.yaml");
    let shared = sharing::open(&context.project()?)?.ok_or(none)?;
    let place = format!("the shared cache at {}", shared.bucket.location());
    let exchanged = sharing::exchange(&shared, database, true, &context.ctx()).map_err(|error| error.during(place))?;
    let said = format!("received {} and sent {}", text::count(exchanged.received, "run"), exchanged.sent);
    context.output(|| json!(exchanged), || said);
    Ok(if exchanged.damaged == 0 { 0 } else { Class::Failed.exit_code() })
}

/// A reader that has gone, as `head` does, is no error.
struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        match std::io::stdout().write(bytes) {
            Err(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => std::process::exit(0),
            written => written,
        }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stdout().flush()
    }
}

/// Whether the name has this ending, perhaps before `.gz`.
fn ends_in(file: &Path, end: &str) -> bool {
    let name = file.to_string_lossy().to_lowercase();
    name.ends_with(end) || name.trim_end_matches(".gz").ends_with(end)
}

fn format_of(file: &Path) -> Format {
    if ends_in(file, ".csv") || ends_in(file, ".tsv") { Format::Csv } else { Format::Json }
}

fn write(database: &Database, runs: &[Run], format: Format, separator: u8, to: impl Write) -> Result<()> {
    match format {
        Format::Csv => csv_export::export(database, runs, separator, to),
        Format::Json => archive::export(database, runs, to),
    }
}

/// The file is replaced only by a whole export, since it may be the one copy of the history.
fn export(database: &Database, runs: &[Run], path: &Path, format: Format) -> Result<()> {
    let failed = || format!("cannot write {}", path.display());
    let separator = if ends_in(path, ".tsv") { b'\t' } else { b',' };
    let fill = |file: &File| {
        if !ends_in(path, ".gz") {
            return write(database, runs, format, separator, BufWriter::new(file));
        }
        let mut gzip = flate2::write::GzEncoder::new(file, flate2::Compression::fast());
        write(database, runs, format, separator, &mut gzip)?;
        gzip.finish().map(drop).context(failed)
    };
    // A device or a pipe cannot be replaced.
    let is_special = path.metadata().is_ok_and(|found| !found.is_file());
    if is_special { fill(&File::create(path).context(failed)?) } else { fs::replace(path, fill) }
}

fn import(database: &Database, files: &[PathBuf], format: Option<Format>, context: &Context) -> Result<()> {
    let mut all = archive::Imported::default();
    let mut said = String::new();
    for file in files {
        let name = file.display().to_string();
        let source = rewindable(context, file).map_err(|cause| unreadable(&name, cause))?;
        if format.unwrap_or(format_of(file)) == Format::Json {
            let imported = archive::import(database, &name, || reopen(&source).map_err(|why| unreadable(&name, why)))?;
            let added = text::count(imported.added.len(), "run");
            said += &format!("{name}: added {added}; {} known already\n", imported.known.len());
            all.added.extend(imported.added);
            all.known.extend(imported.known);
            continue;
        }
        let published::Published { cells, summary_lines } = read_published(&name, &source)?;
        let run = published::run(file);
        if all.added.contains(&run.id) {
            let error = Error::usage(format!("{name} would replace {}, which has just been imported", run.id));
            return Err(error.help("give the files different names"));
        }
        let replaces = database.everything()?.iter().any(|known| known.id == run.id);
        database.replace(&run, &cells)?;
        let earlier = if replaces { ", in place of the earlier import of that name" } else { "" };
        let added = text::count(cells.len(), "cell");
        said += &format!("{name}: added {added} as {}, flagged published{earlier}\n", run.id);
        for line in summary_lines {
            said += &format!("{name}: left out line {line}, which sums up other rows\n");
        }
        all.added.push(run.id);
    }
    context.output(|| json!(all), || said);
    Ok(())
}

fn read_published(name: &str, source: &File) -> Result<published::Published> {
    let mut content = Vec::new();
    let read = reopen(source).and_then(|reader| reader.take(MAX_CSV_BYTES + 1).read_to_end(&mut content));
    if read.map_err(|cause| unreadable(name, cause))? as u64 > MAX_CSV_BYTES {
        return Err(Error::usage(format!("{name} is over {} MiB", MAX_CSV_BYTES >> 20)).help("split it"));
    }
    // A byte order mark selects UTF-16, which Excel and PowerShell write.
    let (content, _, is_malformed) = encoding_rs::UTF_8.decode(&content);
    if is_malformed {
        return Err(Error::usage(format!("{name} is not UTF-8 text")).help("save it as CSV in UTF-8"));
    }
    published::read(name, &content)
}

fn unreadable(name: &str, cause: std::io::Error) -> Error {
    Error::usage(format!("cannot read {name}: {cause}"))
}

/// The file from its start, decompressed, and without UTF-8's byte order mark.
fn reopen(mut source: &File) -> std::io::Result<impl BufRead> {
    source.rewind()?;
    let mut reader = BufReader::new(stream::decompressed(source)?);
    let mark = "\u{feff}".as_bytes();
    if reader.fill_buf()?.starts_with(mark) {
        reader.consume(mark.len());
    }
    Ok(reader)
}

/// The file itself, or a copy of what comes from a pipe or from `-`.
fn rewindable(context: &Context, file: &Path) -> std::io::Result<File> {
    let mut source = File::open(if file == Path::new("-") { "/dev/stdin".into() } else { context.path(file) })?;
    if source.metadata()?.is_file() {
        return Ok(source);
    }
    let mut copy = tempfile::tempfile()?;
    std::io::copy(&mut source, &mut copy).map(|_| copy)
}

/// A table of the runs, and then the cells of the latest.
fn list_runs(database: &Database, runs: &[Run]) -> Result<String> {
    if runs.is_empty() {
        return Ok("no results yet: measure something with `boardrig run`".to_owned());
    }
    let mut rows = Vec::new();
    for run in runs {
        let cells = database.summaries(&run.id)?;
        let measured = cells.iter().filter(|cell| cell.status == Status::Measured).count();
        let exit = run.exit.map_or("unfinished".to_owned(), |exit| exit.to_string());
        let exit = if run.published { "published".to_owned() } else { exit };
        let started = run.started.strftime("%Y-%m-%d %H:%M").to_string();
        rows.push(vec![run.id.clone(), started, exit, format!("{measured} of {}", cells.len()), run.targets.join(" ")]);
    }
    let listing = table(&["run", "started (UTC)", "exit", "measured", "targets"], rows);
    let latest = runs.iter().rfind(|run| !run.published).map(|run| list_cells(database, run)).transpose()?;
    Ok(format!("{listing}\n{}", latest.unwrap_or_default()))
}

/// A table with a row for each metric. Only a cell's first row names it.
fn list_cells(database: &Database, run: &Run) -> Result<String> {
    let mut rows = Vec::new();
    for cell in database.measurements(&run.id)? {
        let status = std::iter::once(cell.status.name().to_owned()).chain(cell.flags.iter().map(|flag| flag.name()));
        let mut head = vec![cell.name().to_owned(), cell.board.name.clone().unwrap_or_default(), text::list(status)];
        for (name, metric) in &cell.metrics {
            let notation = metric.notation();
            let ends = metric.low.zip(metric.high);
            let interval = ends.map(|(low, high)| format!("{} – {}", notation.amount(low), notation.amount(high)));
            let notes = text::list(metric.verdict.map(Verdict::name).into_iter().chain(metric.flag.map(Flag::name)));
            let figure = vec![name.clone(), notation.amount(metric.value), interval.unwrap_or_default(), notes];
            rows.push([std::mem::replace(&mut head, vec![String::new(); 3]), figure].concat());
        }
        if cell.metrics.is_empty() {
            rows.push(head);
        }
    }
    let header = ["cell", "board", "status", "metric", "value", "95% interval", "verdict"];
    Ok(format!("run {}\n{}", run.id, table(&header, rows)))
}
