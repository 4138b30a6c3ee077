//! A build's implicit inputs: this machine's programs, the files behind links, and secrets.
//!
//! They stay out of the key, which has to mean the same on every machine and is published. They are stored with the
//! result instead, and the result holds only while they are the same.

use super::{Products, Workspace};
use crate::plan::{Build, Place, Plan, Work};
use boardrig_core::{Cancel, Context, Digest, Result, fs, locked};
use boardrig_exec::HostExecutor;
use boardrig_exec::programs::{self, InputScripts, Named};
use boardrig_recipe::Shell;
use boardrig_store::{self as store, Files, Index, Inputs};
use hmac::{Hmac, KeyInit, Mac};
use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

#[derive(Default)]
pub struct Implicit {
    /// By the name that a reason gives each: `program gcc`, `secret TOKEN`.
    pub values: BTreeMap<String, String>,
    /// The files and folders of this machine that those follow from.
    pub paths: Vec<PathBuf>,
    /// Whether the script takes more from its machine than can be listed.
    pub is_incomplete: bool,
}

/// What one run has learnt of this machine, so that a thousand steps ask once.
#[derive(Default)]
pub(super) struct HostCache {
    /// By the folders of `PATH`, and then by the word.
    programs: Mutex<HashMap<Vec<PathBuf>, Programs>>,
    /// By the digest of the input.
    scripts: Mutex<HashMap<Digest, Arc<InputScripts>>>,
}

type Programs = HashMap<String, Option<Arc<Program>>>;

struct Program {
    path: PathBuf,
    content: String,
    /// What `programs::wrapper_text` gives for it.
    text: String,
}

impl Implicit {
    /// A fingerprint that only the holder of this account's key can test a guess against.
    pub(super) fn add_secret(&mut self, task: &str, name: &str, value: Option<&String>) {
        static KEY: LazyLock<[u8; 32]> = LazyLock::new(fingerprint_key);
        let mut mac = Hmac::<sha2::Sha256>::new_from_slice(&*KEY).expect("HMAC takes a key of any length");
        mac.update(serde_json::json!([task, name, value]).to_string().as_bytes());
        self.values.insert(format!("secret {name}"), hex::encode(mac.finalize().into_bytes()));
    }

    /// Adds what a script on this machine takes from it: the programs that it names, those that they wrap, and the
    /// files that its inputs link to.
    pub(super) fn add_host(&mut self, script: HostScript, workspace: &Workspace, cancel: &Cancel) -> Result<()> {
        let HostScript { search_path, mut named, inputs } = script;
        let index = &workspace.store.index;
        for (name, files) in inputs {
            named.add_input(&workspace.host.scripts(files));
            for (link, target) in files.absolute_links() {
                self.paths.push(target.to_owned());
                if target.is_file() {
                    self.values.insert(format!("file behind {name}/{link}"), content(target, index, cancel)?);
                }
                self.is_incomplete |= target.is_dir();
            }
        }
        let mut known = locked(&workspace.host.programs);
        let known = known.entry(search_path.clone()).or_default();
        while let Some(words) = named.take_new() {
            for word in words {
                if !known.contains_key(&word) {
                    known.insert(word.clone(), Program::find(&word, &search_path, index, cancel)?.map(Arc::new));
                }
                let Some(program) = &known[&word] else { continue };
                named.add_wrapper(&program.text);
                self.values.insert(format!("program {word}"), program.content.clone());
                self.paths.push(program.path.clone());
            }
        }
        self.is_incomplete |= named.has_unknown();
        self.paths.extend(search_path);
        Ok(())
    }

    /// A board is asked about its programs when the step runs. This notes what it cannot be asked about.
    pub(super) fn add_board(&mut self, build: &Build, inputs: &Inputs) -> Result<()> {
        let has_links = inputs.values().any(|files| files.absolute_links().next().is_some());
        self.is_incomplete = has_links || Named::on_board(&build.command.script, inputs)?.has_unknown();
        Ok(())
    }
}

/// A script that runs on this machine, outside any container.
pub(super) struct HostScript<'a> {
    search_path: Vec<PathBuf>,
    named: Named,
    inputs: &'a Inputs,
}

impl<'a> HostScript<'a> {
    pub fn of(build: &Build, inputs: &'a Inputs, plan: &Plan, products: &Products) -> Result<Option<Self>> {
        let mut host = HostExecutor::default();
        match &build.place {
            Place::Board(..) => return Ok(None),
            Place::Host => {}
            Place::Toolchain(toolchain) => {
                let Work::Toolchain(recipe, _) = &plan.tasks[*toolchain].work else { return Ok(None) };
                if recipe.container.is_some() {
                    return Ok(None);
                }
                let product = products.get(*toolchain)?;
                host.path = product.path.iter().map(PathBuf::from).collect();
                host.env = product.executor.as_ref().map(|executor| executor.variables()).unwrap_or_default();
            }
        }
        let script = &build.command.script;
        let rendered = programs::render(script)?;
        let mut named = Named::new(&rendered, &host.env);
        named.add_wrapper(if script.shell == Shell::Sh { "/bin/sh" } else { "bash" });
        let mut search_path = match rendered.env.get("PATH") {
            Some(own) => std::env::split_paths(own).collect(),
            None => host.search_path(),
        };
        search_path.retain(|folder| folder.is_absolute());
        Ok(Some(HostScript { search_path, named, inputs }))
    }
}

impl HostCache {
    fn scripts(&self, files: &Files) -> Arc<InputScripts> {
        let digest = files.digest();
        locked(&self.scripts).entry(digest).or_insert_with(|| Arc::new(InputScripts::of(files))).clone()
    }
}

impl Program {
    fn find(word: &str, search_path: &[PathBuf], index: &Index, cancel: &Cancel) -> Result<Option<Program>> {
        // Joining an absolute word gives the word.
        let mut candidates = search_path.iter().map(|folder| folder.join(word));
        let is_program =
            |path: &PathBuf| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
        let Some(path) = candidates.find(is_program) else { return Ok(None) };
        let text = programs::read_wrapper(&path).unwrap_or_default();
        Ok(Some(Program { content: content(&path, index, cancel)?, text, path }))
    }
}

/// A file's digest, or its stamp if it cannot be read.
fn content(file: &Path, index: &Index, cancel: &Cancel) -> Result<String> {
    let scanned = store::scan(file, Some(index), cancel).ok();
    cancel.check()?;
    match scanned.and_then(|files| files.0.into_values().next()?.entry.sha256()) {
        Some(sha256) => Ok(sha256.to_string()),
        None => Ok(store::stamp(&file.metadata().context(|| format!("cannot read {}", file.display()))?)),
    }
}

/// This account's random key, which lies in no project and no cache. Where it cannot be kept it lasts for this run, so
/// that steps with secrets are built each time.
fn fingerprint_key() -> [u8; 32] {
    let mut fresh = [0; 32];
    getrandom::fill(&mut fresh).expect("the kernel gives random bytes");
    kept_key(&fresh).unwrap_or(fresh)
}

fn kept_key(fresh: &[u8]) -> Option<[u8; 32]> {
    let stated = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let folder = stated.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("boardrig");
    let path = folder.join("fingerprint-key");
    if !path.exists() {
        fs::create_dir(&folder).ok()?;
        // It has mode 0600 from the start. Of two runs that get here, the first one's stays.
        let mut file = tempfile::NamedTempFile::new_in(&folder).ok()?;
        file.write_all(fresh).ok()?;
        let _ = file.persist_noclobber(&path);
    }
    std::fs::read(path).ok()?.try_into().ok()
}
