//! `boardrig bench`: measures model files with no project and no YAML, by writing the recipes and running them.
//!
//! `models` reads the files, from `hub` where need be. `shapes`, `data` and `preprocessing` fill in what they leave
//! open, `boards` finds what each board can run, and `cells` pairs models with backends. `recipes` writes all that
//! down, `workspace` runs it away from the user's files, and `save` keeps it.

mod boards;
mod cells;
mod data;
mod hub;
mod models;
mod preprocessing;
mod recipes;
mod save;
mod shapes;
mod workspace;

pub use workspace::Workspace;

use crate::run::{self, Optional, Options, Summary};
use crate::summary::{self, CellTable};
use crate::{Context, diagnostic};
use boardrig_core::{Error, Result, text};
use boardrig_engine::Mode;
use boardrig_engine::plan::{Plan, Planner};
use boardrig_recipe::{Kind, Project};
use boardrig_results::Status;
use console::style;
use indexmap::IndexSet;
use recipes::Recipes;
use serde_json::json;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

/// Measure model files on every runtime that can run them, with no project and no YAML
#[derive(clap::Args)]
#[command(after_help = "Unless told otherwise, it guesses how images are prepared, and prints the guess:
  a YOLO head      --resize letterbox --std 255
  one channel      --resize stretch --std 255
  channels last    --resize crop --mean 127.5 --std 127.5
  channels first   --resize crop, with ImageNet's mean and deviation
An input of integers is only resized.

Examples:
  boardrig bench model.onnx
  boardrig bench small.onnx large.onnx --data photos --precision fp32,int8
  boardrig bench yolo.onnx --shape images=1x3x320x320 --shape images=1x3x640x640
  boardrig bench hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx --board root@192.168.1.50 --save")]
pub struct Args {
    /// An .onnx, .tflite or .gguf file, or one on Hugging Face as hf:OWNER/REPO/FILE
    #[arg(value_name = "MODEL", required = true)]
    models: Vec<PathBuf>,
    /// A board or board type of the project, any SSH host, or an adb device [default: this machine]
    #[arg(long = "board", value_name = "NAME|[USER@]HOST[:PORT]|adb:SERIAL", value_delimiter = ',')]
    boards: Vec<String>,
    /// The runtimes to use [default: those of the board's type; else onnxruntime, ncnn and openvino for ONNX, litert
    /// for .tflite, and llama-cpp for GGUF]
    #[arg(long = "backend", value_name = "A,B", value_delimiter = ',')]
    backends: Vec<String>,
    /// The precisions to convert to, on each backend that has them; int8 needs --data [default: the file's own]
    #[arg(long = "precision", value_name = "A,B", value_delimiter = ',')]
    precisions: Vec<String>,
    /// The sizes of an input that the file leaves open; repeat it to compare sizes [default: those of the data's
    /// arrays; else a batch of 1, 128 tokens, 224 pixels or 16,000 audio samples]
    #[arg(long = "shape", value_name = "INPUT=1x3x320x320")]
    shapes: Vec<shapes::Asked>,
    /// Samples to score on: a folder of images, an .npy or .npz file, or a text for GGUF. If calibration is needed, a
    /// third of them (8 to 100) is set aside for it [default: random inputs, or a built-in text]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// Score only this many of them [default: all that do not calibrate]
    #[arg(long, value_name = "N", requires = "data")]
    samples: Option<NonZeroU32>,
    /// Write recipes/bench.yaml, and outside a project boardrig.yaml and the lock, so that `boardrig run` measures the
    /// same again. No file is overwritten
    #[arg(long)]
    save: bool,
    /// Give up on a board that is in use after this long, such as 30m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    preprocessing: preprocessing::Args,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let workspace = Workspace::open(context)?;
    let known = workspace.project("", context)?;
    let mut recipes = choose(&args, &known, &workspace, context)?;
    let project = workspace.project(&recipes.yaml(None)?, context)?;
    let targets = vec![recipes.target()];
    let mut planner = Planner::new(&project, &[]);
    planner.targets(&targets);
    let plan = context.plan(planner, Vec::new())?;

    let optional = if args.backends.is_empty() { recipes.cells.backends().into_iter().collect() } else { Vec::new() };
    let optional = Some(Optional { backends: optional, names_precisions: !args.precisions.is_empty() });
    let mut options = Options { targets, optional, command: Some(command_line()), ..Options::default() };
    options.shows_first_latencies = true;
    options.settings.wait = args.wait;
    let mut summary = run::execute(context, &project, &plan, &options, None)?;
    summary.reports = workspace.deliver(&summary.reports, context);

    let mut saved = Vec::new();
    if args.save && !context.cancel().is_cancelled() {
        let rows = summary::cell_rows(&plan, &summary);
        let refused = rows.iter().filter(|(_, outcome)| outcome.status == Status::Unsupported);
        if args.backends.is_empty() && rows.iter().any(|(_, outcome)| outcome.status != Status::Unsupported) {
            recipes.cells.leave_out(refused.map(|(task, _)| &task.axes));
        }
        match save::save(&recipes, &plan, &workspace, context) {
            Ok(files) => saved = files,
            Err(error) => {
                diagnostic::say(&diagnostic::render(&error));
                summary.fail(error);
            }
        }
    }
    let document = || {
        let mut document = summary::json(&plan, &summary);
        document["notes"] = json!(recipes.notes());
        document["saved"] = json!(saved);
        document
    };
    context.output(document, || closing_text(&recipes, &saved, &project, &plan, &summary));
    Ok(summary.exit)
}

/// Decides all that the command line leaves open. The files are checked before any board is asked.
fn choose(args: &Args, known: &Project, workspace: &Workspace, context: &Context) -> Result<Recipes> {
    let names = recipes::Names::new(known, args.save && workspace.home.is_some());
    let models = models::read(&args.models, &names, workspace, context)?;
    let data = args.data.as_ref().map(|path| data::Data::open(&context.path(path), &models)).transpose()?;
    shapes::check_names(&args.shapes, &models)?;
    args.preprocessing.check_applies(&models)?;
    let mut subjects = Vec::new();
    for model in models {
        let shapes = shapes::Shapes::choose(&model, &args.shapes, data.as_ref())?;
        let preprocessing = args.preprocessing.choose(&model, &shapes, data.as_ref());
        subjects.push(recipes::Subject { model, shapes, preprocessing });
    }
    let models: Vec<_> = subjects.iter().map(|subject| &subject.model).collect();
    let candidates = cells::candidates(known, &args.backends, &models)?;
    let boards = boards::find(&args.boards, &candidates, known, &names, workspace, context)?;
    let wanted = cells::Wanted { backends: &args.backends, precisions: &args.precisions, has_data: data.is_some() };
    let cells = cells::Cells::choose(known, &models, &boards, &wanted)?;
    let calibration = data.as_ref().filter(|_| cells.is_calibrated()).map(data::Data::calibration_count).transpose()?;
    let dataset = names.free(&[Kind::Dataset], "data", |_| false);
    let samples = data.map(|data| recipes::Samples { name: dataset, data, scored: args.samples, calibration });
    Ok(Recipes { name: names.free(Kind::ALL, "bench", |_| false), subjects, samples, boards, cells })
}

/// This command as a shell takes it, for the report.
fn command_line() -> String {
    let arguments = std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
    let words = arguments.filter(|argument| argument != "--save").map(|argument| {
        let is_plain = argument.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=,@".contains(c));
        if is_plain { argument } else { text::shell_word(&argument) }
    });
    format!("boardrig {}", Vec::from_iter(words).join(" "))
}

/// The ranked table, what was assumed or left out, and then what `run` would say.
fn closing_text(recipes: &Recipes, saved: &[String], project: &Project, plan: &Plan, summary: &Summary) -> String {
    let rows = summary::cell_rows(plan, summary);
    let mut remarks = IndexSet::new();
    for (task, outcome) in rows.iter().filter(|(_, outcome)| outcome.status == Status::Unsupported) {
        let reason = outcome.error.as_ref().map(Error::first_line).unwrap_or_default();
        remarks.insert(format!("{} {}: {reason}\n", style("unsupported:").yellow(), task.axes["model"]));
    }
    remarks.extend(recipes.notes().iter().map(|note| format!("{} {note}\n", style("note:").bold())));
    if let Some(file) = saved.first() {
        remarks.insert(format!("Saved {}. Edit {file}, and `boardrig run {}`.\n", text::list(saved), recipes.name));
    } else if summary.exit == 1 {
        remarks.insert("To change what bench chose, add --save and edit the recipes.\n".to_owned());
    }
    let parts = vec![CellTable::ranked("bench", &rows).render(), remarks.into_iter().collect()];
    summary::text_after(parts, project, plan, summary, Mode::Run)
}
