//! `boardrig bisect`: finds the pin or the commit that moved a cell.
//!
//! `ends` works out what is compared, and `lab` runs the search, also for a pipeline that asks for one.

mod ends;
mod lab;

pub use ends::{End, regressions, share};
pub use lab::{Inquiry, Lab};

use crate::progress::Progress;
use crate::{Context, diagnostic, run};
use boardrig_core::{Class, Error, Result, text};
use boardrig_engine::driver::bisect::{Bisected, Question, Visit};
use boardrig_engine::plan::{Plan, Planner};
use boardrig_engine::{Backends, Settings, new_run_id};
use boardrig_lock::Lockfile;
use boardrig_recipe::{Allowance, Kind, Pipeline, Project};
use console::style;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

/// Find the pin, and in a git source the commit, that moved a cell
#[derive(clap::Args)]
#[command(after_help = "An end is a run, a baseline or SOURCE=REV.

Examples:
  boardrig bisect 'detect[board=sbc-02,size=224]'
  boardrig bisect detect --good app=v1.2 --bad app=main
  boardrig bisect detect --good previous --metric top1")]
pub struct Args {
    /// One cell, or a benchmark that has only one
    cell: String,
    /// The earlier end [default: the baseline of the cell's pipeline]
    #[arg(long, value_name = "END")]
    good: Option<String>,
    /// The later end [default: the cell's latest result]
    #[arg(long, value_name = "END")]
    bad: Option<String>,
    /// The metric to follow [default: the one that regressed, or else the gated one that got worst]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// The smallest change that must be found, such as 2% or 0.5pp [default: the metric's gate, or 5%; any change in a
    /// score or a size that --metric names]
    #[arg(long, value_name = "AMOUNT", value_parser = change)]
    change: Option<Allowance>,
    /// Stop after this much board time, such as 30m; the same command then goes on from there
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    budget: Option<Duration>,
    /// Measure on this board or board type, which also stands in for `local`
    #[arg(long = "board", value_name = "NAME")]
    boards: Vec<String>,
    #[command(flatten)]
    limits: run::Limits,
    /// Give up on a board that is in use after this long, such as 30m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
}

fn change(written: &str) -> Result<Allowance, String> {
    let allowance = Allowance::try_from(written.to_owned()).ok().filter(|allowance| allowance.amount.is_some());
    allowance.ok_or_else(|| "write it like `2%`, `0.5pp` or `2ms`".to_owned())
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let (project, errors) = context.load()?;
    let mut planner = Planner::new(&project, &args.boards);
    planner.is_paired = true;
    planner.targets(std::slice::from_ref(&args.cell));
    let plan = context.plan(planner, errors)?;
    let cell = only_cell(&plan, &args.cell)?;
    let pipelines = pipelines_with(&project, &cell, &args.boards);
    let ctx = &context.ctx();
    let lockfile = &Lockfile::open(&project.root, args.limits.policy())?;
    let finder = ends::Finder { project: &project, plan: &plan, cell: &cell, pipelines: &pipelines, lockfile, ctx };
    let (good, bad) = finder.both(args.good.as_deref(), args.bad.as_deref())?;

    let run_id = new_run_id(jiff::Timestamp::now());
    let lab = Lab {
        project: &project,
        lockfile,
        boards: &args.boards,
        settings: Settings { wait: args.wait, ..args.limits.settings() },
        backends: Backends::of(&project, lockfile.policy.offline, &run_id, None, ctx)?,
        ctx,
    };
    let names = [good.name.clone(), bad.name.clone()];
    let regressed = if good.is_baseline { &bad.regressed[..] } else { &[] };
    if args.metric.is_none() && regressed.len() > 1 {
        let others = text::list(regressed[1..].iter().map(|movement| &movement.metric));
        ctx.warn(format!("{others} regressed too, perhaps for another reason: name each with `--metric`"));
    }
    let metric = args.metric.or(regressed.first().map(|movement| movement.metric.clone()));
    let question = Question { metric, change: args.change, moved: ends::moved(&good, &bad), pipelines };
    let inquiry = Inquiry { cell: cell.clone(), good, bad, question, budget: args.budget };
    let bisected = lab.bisect(inquiry, &run_id, &mut Progress::new(false))?;
    if let Err(error) = lab.backends.workspace.store.index.flush() {
        ctx.warn(error.message);
    }

    let open = bisected.bisection.open.as_ref().map(|_| Class::Lab);
    let exit = bisected.error.as_ref().map(|error| error.class).or(open).map_or(0, Class::exit_code);
    if let Some(error) = &bisected.error {
        diagnostic::say(&diagnostic::render(error));
    }
    context.output(|| document(&cell, &names, &bisected, exit), || describe(&bisected));
    Ok(exit)
}

/// The id of the one cell that was asked for.
fn only_cell(plan: &Plan, written: &str) -> Result<String> {
    let cells = Vec::from_iter(plan.tasks.iter().filter(|task| task.is_cell()));
    match cells[..] {
        [cell] => Ok(cell.id.clone()),
        [] => Err(Error::usage(format!("`{written}` is not measured")).help("name a benchmark, or one of its cells")),
        _ => {
            let ids = text::list(cells.iter().map(|cell| text::shell_word(&cell.id)));
            let error = Error::usage(format!("`{written}` means {} cells", cells.len()));
            Err(error.help(format!("name one, by as many axes as tell it apart: {ids}")))
        }
    }
}

/// The project's pipelines that judge this cell.
fn pipelines_with(project: &Project, cell: &str, boards: &[String]) -> Vec<Arc<Pipeline>> {
    let mut planner = Planner::new(project, boards);
    let own = project.of_kind(Kind::Pipeline).filter(|recipe| recipe.is_own());
    let ids = Vec::from_iter(own.map(|recipe| recipe.id()));
    if ids.is_empty() {
        return Vec::new();
    }
    planner.targets(&ids);
    let plan = planner.finish(&mut Vec::new());
    let having = plan.pipelines.iter().filter(|run| run.tasks.iter().any(|task| plan.tasks[*task].id == cell));
    let pipelines = having.map(|run| run.pipeline.clone());
    pipelines.filter(|pipeline| pipeline.baseline.is_some() || !pipeline.gates.is_empty()).collect()
}

fn document(cell: &str, [good, bad]: &[String; 2], bisected: &Bisected, exit: u8) -> Value {
    let bisection = &bisected.bisection;
    json!({
        "exit": exit, "cell": cell, "good": good, "bad": bad,
        "board": bisected.ends.as_ref().and_then(|ends| ends[0].board.name.as_ref()),
        "ends": bisection.ends, "ends_differ": bisection.ends_differ,
        "culprit": bisection.culprits.first(), "culprits": bisection.culprits,
        "undone": bisection.undone, "opposed": bisection.opposed,
        "lab": Vec::from_iter(bisection.lab.iter().map(ToString::to_string)),
        "conclusions": bisection.sentences(), "open": bisection.open,
        "steps": Vec::from_iter(bisected.visits.iter().map(step)),
        "invocations": bisected.invocations, "board_seconds": bisected.board_time.as_secs_f64(),
        "errors": Vec::from_iter(bisected.error.iter().map(diagnostic::json)),
    })
}

fn step(visit: &Visit) -> Value {
    let [from, to] = &visit.states;
    match &visit.result {
        Ok(pair) => {
            json!({"from": from, "to": to, "metric": pair.metric, "values": pair.values, "resumed": visit.is_resumed})
        }
        Err(broken) => json!({"skipped": visit.states[broken.side], "error": broken.why, "resumed": visit.is_resumed}),
    }
}

fn describe(bisected: &Bisected) -> String {
    let bisection = &bisected.bisection;
    let mut lines = Vec::new();
    for (number, sentence) in bisection.sentences().into_iter().enumerate() {
        if number < bisection.culprits.len() {
            lines.push(format!("{} {sentence}", style("Culprit:").red().bold()));
        } else if bisected.error.is_none() {
            let mut letters = sentence.chars();
            lines.push(letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect());
        }
    }
    if let Some(board) = bisected.ends.as_ref().and_then(|ends| ends[0].board.name.as_ref()) {
        let time = crate::summary::seconds(bisected.board_time.as_secs_f64());
        lines.push(format!("{} on {board}, in {time} of board time", text::count(bisected.invocations, "invocation")));
    }
    lines.join("\n")
}
