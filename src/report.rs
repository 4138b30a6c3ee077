//! `boardrig report`: renders a stored run again. It chooses the run and the report recipes, and `boardrig_report` does
//! the rest.

use super::{Context, diagnostic};
use boardrig_core::{Result, text};
use boardrig_recipe::{Kind, Pipeline, Project, Recipe, Reference, Typed};
use boardrig_results::{Database, Run};

/// Render a run's reports again, from the stored results
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  boardrig report\n  boardrig report previous --report weekly")]
pub struct Args {
    /// A run's id, or the start or end of one [default: the latest]
    run: Option<String>,
    /// A report recipe [default: those of the run's pipelines]
    #[arg(long = "report", value_name = "NAME")]
    reports: Vec<String>,
}

/// Prints the paths of the files that it wrote.
pub fn run(args: Args, context: &Context) -> Result<u8> {
    // Stored results can be shown whatever has become of the recipes that made them.
    let (project, errors) = context.load()?;
    let database = Database::open(&project.state_dir())?;
    let run = database.run(args.run.as_deref())?;
    let named = args.reports.iter().map(|name| project.find(name.trim_start_matches("report/"), &[Kind::Report], None));
    let reports = if args.reports.is_empty() { of_pipelines(&project, &run) } else { named.collect::<Result<_>>()? };
    if reports.iter().any(|report| report.damaged) {
        context.refuse(errors)?;
    } else if !errors.is_empty() {
        let errors = text::count(errors.len(), "error");
        diagnostic::say(&diagnostic::warning(&format!("the recipes have {errors}: see `boardrig check`")));
    }
    let paths = boardrig_report::render(&project, &database, &run, &reports)?;
    let lines = paths.iter().map(|path| format!("{}\n", path.display()));
    context.output(|| serde_json::json!({"run": run.id, "reports": paths}), || lines.collect());
    Ok(0)
}

/// The recipe of this kind that a target or a pipeline's entry refers to.
fn find<'a>(project: &'a Project, written: &str, kind: Kind) -> Option<&'a Recipe> {
    let reference = Reference::parse(written).ok().filter(|reference| reference.kind.is_none_or(|its| its == kind))?;
    project.get(kind, &reference.name)
}

/// The reports that the run asked for, as far as they still exist.
fn of_pipelines<'a>(project: &'a Project, run: &Run) -> Vec<&'a Recipe> {
    let pipelines = run.targets.iter().filter_map(|target| Pipeline::of(find(project, target, Kind::Pipeline)?));
    let names = pipelines.flat_map(|pipeline| pipeline.reports.iter().map(|name| name.as_str()));
    names.chain(run.targets.iter().map(String::as_str)).filter_map(|name| find(project, name, Kind::Report)).collect()
}
