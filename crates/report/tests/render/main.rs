//! Reports of made-up runs, with no binary and no engine: a test stores runs in a `Database`, renders the last one, and
//! reads the files as a user's tools would. `tests/reports` at the root covers the way from a real run to its report.

mod charts;
mod escaping;
mod formats;
mod ranking;
mod tradeoffs;
mod verdicts;

use boardrig_core::Result;
use boardrig_recipe::Project;
use boardrig_results::metrics::definitions::LATENCY;
use boardrig_results::{Database, Invocation, Measurement, Metric, Run, Status};
use std::path::PathBuf;

/// A project in a temporary folder, with its history.
struct Lab {
    folder: tempfile::TempDir,
    project: Project,
    db: Database,
}

impl Lab {
    /// Its default report has every format, and a user's template for each `(output file, source)`.
    fn with_templates(templates: &[(&str, &str)]) -> Lab {
        let folder = tempfile::tempdir().unwrap();
        let files = folder.path().join("reports/files");
        std::fs::create_dir_all(&files).unwrap();
        let mut entries = Vec::new();
        for (name, source) in templates {
            std::fs::write(files.join(format!("{name}.j2")), source).unwrap();
            entries.push(format!("{name}: ./files/{name}.j2"));
        }
        let recipe = format!("kind: report\nname: default\ntemplates: {{{}}}\n", entries.join(", "));
        std::fs::write(folder.path().join("reports/default.yaml"), recipe).unwrap();
        std::fs::write(folder.path().join("boardrig.yaml"), "format: 1\n").unwrap();
        let mut errors = Vec::new();
        let project = Project::load(folder.path().to_owned(), &mut errors).unwrap();
        assert!(errors.is_empty(), "{errors:?}");
        let db = Database::open(&project.state_dir()).unwrap();
        Lab { folder, project, db }
    }

    /// Stores the run, and renders it.
    fn render(&self, run: &Run, cells: &[Measurement]) -> Result<Vec<PathBuf>> {
        self.db.replace(run, cells).unwrap();
        boardrig_report::render(&self.project, &self.db, run, &[])
    }

    fn latest(&self) -> PathBuf {
        self.folder.path().join("out/reports/latest")
    }

    #[track_caller]
    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.latest().join(name)).unwrap()
    }

    /// The JUnit report's failures, errors and skips, each as `element type`.
    fn junit_problems(&self) -> Vec<String> {
        let xml = self.read("report.junit.xml");
        let document = roxmltree::Document::parse(&xml).unwrap();
        let mut problems = Vec::new();
        for node in document.descendants() {
            if let name @ ("failure" | "error" | "skipped") = node.tag_name().name() {
                problems.push(format!("{name} {}", node.attribute("type").unwrap_or("-")));
            }
        }
        problems
    }
}

/// A project whose one run has been rendered.
#[track_caller]
fn rendered(run: &Run, cells: &[Measurement]) -> Lab {
    let lab = Lab::with_templates(&[]);
    lab.render(run, cells).unwrap();
    lab
}

/// A finished run on this day of a year.
fn night(day: i64, exit: u8) -> Run {
    let started = jiff::Timestamp::from_second(1_767_225_600 + day * 86_400).unwrap();
    Run { id: format!("night-{day:03}"), started, finished: Some(started), exit: Some(exit), ..Run::default() }
}

/// A valid cell of the benchmark `race`, with ten invocations spread by 2% around this latency.
fn cell(board: &str, latency: f64) -> Measurement {
    let mut invocations = Vec::new();
    for at in (0..10).map(f64::from) {
        let centre = latency * (0.991 + 0.002 * at);
        let samples = vec![centre * 0.99, centre, centre * 1.03];
        invocations.push(Invocation { start: at, end: at + 1.0, warmup: Vec::new(), samples });
    }
    let metric = Metric { value: latency, ..Metric::from_invocations(invocations).unwrap() };
    let mut cell = Measurement {
        id: format!("benchmark/race[board={board}]"),
        benchmark: "race".to_owned(),
        axes: [("board".to_owned(), board.to_owned())].into(),
        status: Status::Measured,
        metrics: [LATENCY.entry(metric)].into(),
        ..Measurement::default()
    };
    cell.board.name = Some(board.to_owned());
    cell
}

#[track_caller]
fn has(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "`{wanted}` is missing from:\n{}", &text[text.find("<body").unwrap_or(0)..]);
}
