//! What every command is given: the project, Ctrl-C, and the two ways to print.

use super::diagnostic;
use boardrig_core::{Cancel, Error, Log, Notice, Result, TaskContext, text};
use boardrig_engine::plan::{Plan, Planner};
use boardrig_recipe::Project;
use serde_json::{Value, json};
use std::cell::{OnceCell, RefCell};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The version of the JSON that commands print.
pub const JSON_FORMAT: u32 = 1;
const MAX_ERRORS: usize = 100;

/// The global options, and what a command needs in order to load, plan and print.
pub struct Context {
    /// The folder given with `-C`.
    pub dir: PathBuf,
    pub json: bool,
    cancel: OnceCell<Cancel>,
    /// The errors that come before the one that a command returns.
    earlier: RefCell<Vec<Error>>,
}

impl Context {
    /// A context in which nothing has been loaded yet.
    pub fn new(dir: PathBuf, json: bool) -> Self {
        Context { dir, json, cancel: OnceCell::new(), earlier: RefCell::default() }
    }

    /// A path from the command line.
    pub fn path(&self, path: &Path) -> PathBuf {
        let path: PathBuf = self.dir.join(path).components().collect();
        path.strip_prefix(".").ok().filter(|rest| !rest.as_os_str().is_empty()).map_or(path.clone(), Path::to_owned)
    }

    /// The project's folder.
    pub fn root(&self) -> Result<PathBuf> {
        Project::find_root(&self.dir)
    }

    /// The project's results, which need no recipe.
    pub fn database(&self) -> Result<boardrig_results::Database> {
        boardrig_results::Database::open(&self.root()?.join(boardrig_recipe::STATE_DIR))
    }

    /// The project, if all its recipes load.
    pub fn project(&self) -> Result<Project> {
        let (project, errors) = self.load()?;
        self.refuse(errors).map(|()| project)
    }

    /// As much of the project as loads, and what is wrong with the rest.
    pub fn load(&self) -> Result<(Project, Vec<Error>)> {
        let mut errors = Vec::new();
        match Project::load(self.root()?, &mut errors) {
            Some(project) => Ok((project, errors)),
            None => self.refuse(errors).and(Err(Error::usage("the project cannot be read"))),
        }
    }

    /// The plan, if neither it nor loading gave any `errors`. Its warnings are printed.
    pub fn plan<'p>(&self, planner: Planner<'p>, mut errors: Vec<Error>) -> Result<Arc<Plan<'p>>> {
        let plan = planner.finish(&mut errors);
        self.refuse(errors)?;
        for warning in &plan.warnings {
            diagnostic::say(&diagnostic::warning(warning));
        }
        Ok(Arc::new(plan))
    }

    /// Fails with all of these errors, if there are any.
    pub fn refuse(&self, mut errors: Vec<Error>) -> Result<()> {
        // One with no place, such as an unknown target, may only follow from a file that could not be read.
        errors.sort_by_cached_key(|error| (error.span.is_none(), place(error)));
        let mut seen = std::collections::HashSet::new();
        errors.retain(|error| seen.insert((error.message.clone(), place(error))));
        if errors.len() > MAX_ERRORS {
            errors.truncate(MAX_ERRORS);
            errors.push(Error::usage(format!("only the first {MAX_ERRORS} errors are shown")));
        }
        let last = errors.pop();
        self.earlier.replace(errors);
        last.map_or(Ok(()), Err)
    }

    /// From the first call on, Ctrl-C cancels the token instead of ending the process.
    pub fn cancel(&self) -> Cancel {
        self.cancel.get_or_init(|| Cancel::on_signals().unwrap_or_default()).clone()
    }

    /// A context for work outside a run, which prints its lasting notices.
    pub fn ctx(&self) -> TaskContext {
        TaskContext::new(self.cancel(), Log::default(), |notice| match notice {
            Notice::Info(line) => diagnostic::say(&line),
            Notice::Warning(line) => diagnostic::say(&diagnostic::warning(&line)),
            Notice::Status(_) | Notice::Transfer { .. } | Notice::FirstLatency(_) => {}
        })
    }

    /// Prints a command's result: the object, with `format` added, under `--json`, and otherwise the text.
    pub fn output(&self, object: impl FnOnce() -> Value, text: impl FnOnce() -> String) {
        self.print(&self.answer(object, text));
    }

    /// What `output` prints.
    pub fn answer(&self, object: impl FnOnce() -> Value, text: impl FnOnce() -> String) -> String {
        if self.json {
            let mut document = serde_json::Map::from_iter([("format".to_owned(), JSON_FORMAT.into())]);
            if let Value::Object(fields) = object() {
                document.extend(fields);
            }
            format!("{:#}", Value::Object(document))
        } else {
            text()
        }
    }

    /// Writes lines to stdout. A reader that has gone, as `head` does, is no error.
    pub fn print(&self, text: &str) {
        if let Err(error) = self.try_print(text) {
            diagnostic::say(&diagnostic::render(&error));
            std::process::exit(1);
        }
    }

    /// A reader that has gone, as `head` does, is no error.
    pub fn try_print(&self, text: &str) -> Result<()> {
        let ending = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        let mut stdout = std::io::stdout().lock();
        match write!(stdout, "{text}{ending}").and_then(|()| stdout.flush()) {
            Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
                Err(Error::failed(format!("cannot write the output: {cause}")))
            }
            _ => Ok(()),
        }
    }

    /// Reports a command that could not do its work, and returns the exit code.
    pub fn fail(&self, last: Error) -> u8 {
        let exit = last.class.exit_code();
        let mut errors = self.earlier.take();
        errors.push(last);
        for error in &errors {
            diagnostic::say(&diagnostic::render(error));
        }
        if errors.len() > 1 {
            diagnostic::say(&text::count(errors.len(), "error"));
        }
        let errors: Vec<Value> = errors.iter().map(diagnostic::json).collect();
        self.output(|| json!({"run": null, "exit": exit, "errors": errors, "tasks": []}), String::new);
        exit
    }
}

/// Reads a `--reason`, as one line.
pub fn reason(written: &str) -> Result<String, &'static str> {
    let words =
        Vec::from_iter(written.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()));
    if words.is_empty() { Err("say why, in a few words") } else { Ok(words.join(" ")) }
}

/// The file and the offset that an error points at.
fn place(error: &Error) -> Option<(String, usize)> {
    error.span.as_ref().map(|span| (span.file.name.clone(), span.range.start))
}

/// Columns without borders, as every listing prints them.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<String>> =
        std::iter::once(header.iter().map(|title| (*title).to_owned()).collect()).chain(rows).collect();
    let mut widths = vec![0; header.len()];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = console::measure_text_width(cell).max(*width);
        }
    }
    let mut table = format!("{}\n", console::style(padded(&rows[0], &widths)).bold());
    for row in &rows[1..] {
        table += &(padded(row, &widths) + "\n");
    }
    table
}

fn padded(row: &[String], widths: &[usize]) -> String {
    let cells =
        row.iter().zip(widths).map(|(cell, width)| console::pad_str(cell, *width, console::Alignment::Left, None));
    cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
}
