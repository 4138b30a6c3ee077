//! A model on Hugging Face. It is fetched as any source is, but before the run, since its file decides the recipes.

use super::recipes;
use super::workspace::Workspace;
use crate::{Context, diagnostic};
use boardrig_core::{Error, Log, Notice, Result, TaskContext};
use boardrig_lock::{Lockfile, Policy, source};
use boardrig_model::{Format, ModelFile};
use boardrig_recipe::{Kind, Source, Typed, inner_path};
use bytesize::ByteSize;
use indicatif::ProgressBar;
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Hosted {
    /// `OWNER/REPO`.
    pub repository: String,
    pub file: String,
    /// The files that hold its weights, once it has been read.
    weights: Vec<String>,
}

impl Hosted {
    /// Takes `OWNER/REPO/FILE` apart.
    pub fn parse(address: &str) -> Result<Hosted> {
        let parts: Vec<&str> = address.trim_start_matches('/').splitn(3, '/').collect();
        match (&parts[..], parts.get(2).and_then(|file| inner_path(file))) {
            ([owner, name, _], Some(file)) if !name.is_empty() => {
                Ok(Hosted { repository: format!("{owner}/{name}"), file, weights: Vec::new() })
            }
            _ => Err(Error::usage(format!("`hf:{address}` names no file"))
                .help("write hf:OWNER/REPO/FILE, such as hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx")),
        }
    }

    /// Fetches and reads the model's own file. The run fetches the weights that it names.
    pub fn read(&mut self, model: &str, format: Format, workspace: &Workspace, context: &Context) -> Result<ModelFile> {
        let file = ModelFile::read(&self.fetch(model, workspace, context)?, format)?;
        let folder = self.file.rsplit_once('/').map_or("", |(folder, _)| folder);
        self.weights = file.weights.keys().filter_map(|name| inner_path(&format!("./{folder}/{name}"))).collect();
        Ok(file)
    }

    /// The name of its source. With weights it has another pin than the file alone.
    pub fn source_name(&self, model: &str) -> String {
        if self.weights.is_empty() { model.to_owned() } else { format!("{model}-with-weights") }
    }

    pub fn recipe(&self, model: &str) -> Value {
        let files = Vec::from_iter([&self.file].into_iter().chain(&self.weights));
        json!({"kind": "source", "name": self.source_name(model), "huggingface": self.repository, "files": files})
    }

    fn fetch(&self, model: &str, workspace: &Workspace, context: &Context) -> Result<PathBuf> {
        let project = workspace.project(&recipes::document(self.recipe(model))?, context)?;
        let recipe = project.find(model, &[Kind::Source], None)?;
        let source = Source::of(recipe).ok_or_else(|| Error::usage("this is not a source"))?;
        let display = ProgressBar::new_spinner();
        let ctx = showing_transfers(display.clone(), self.file.clone(), context);
        let run = boardrig_engine::new_run_id(jiff::Timestamp::now());
        let state = boardrig_engine::Workspace::open(&workspace.state_dir(), &run, None, &ctx)?;
        let lockfile = Lockfile::open(&workspace.root, Policy::default())?;
        let fetched = source::fetch(&recipe.id(), source, &state.store.index, &lockfile, &ctx);
        display.finish_and_clear();
        let item = fetched?.files.0.into_values().find(|item| item.from.is_file());
        item.map(|item| item.from.to_path_buf()).ok_or_else(|| Error::failed("the download gave no file"))
    }
}

fn showing_transfers(display: ProgressBar, file: String, context: &Context) -> TaskContext {
    TaskContext::new(context.cancel(), Log::default(), move |notice| match notice {
        Notice::Transfer { done, total } => {
            let total = total.map(|total| format!(" of {}", ByteSize(total))).unwrap_or_default();
            display.set_message(format!("fetching {file}: {}{total}", ByteSize(done)));
        }
        Notice::Warning(line) => display.suspend(|| diagnostic::say(&diagnostic::warning(&line))),
        Notice::Info(_) | Notice::Status(_) | Notice::FirstLatency(_) => {}
    })
}
