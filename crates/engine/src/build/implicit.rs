//! A build's implicit inputs: this machine's programs, the files behind links, and secrets.
//!
//! They stay out of the key, which has to mean the same on every machine and is published. They are stored with the
//! result instead, and the result holds only while they are the same.

use super::{Products, Workspace};
use crate::plan::{Build, Place, Plan, Work};
use boardrig_core::{Cancel, Context, Digest, Result, fs, locked};
use boardrig_exec::HostExecutor;
use boardrig_exec::programs::{self, InputScripts, Named};
use boardrig_lock::toolchain::Environment;
use boardrig_recipe::{Rendered, Shell};
use boardrig_store::{self as store, Index, Inputs};
use hmac::{Hmac, KeyInit, Mac};
use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

/// The implicit inputs of one build.
#[derive(Default)]
pub struct Implicit {
    /// By the name that a reason gives each: `program gcc`, `secret TOKEN`.
    pub values: BTreeMap<String, String>,
    /// Whether the script takes more from its machine than can be listed.
    pub is_incomplete: bool,
    /// The programs that a board is asked about when the step runs.
    pub(super) on_board: Option<Named>,
}

/// What one run has learnt of this machine, so that a thousand steps ask once.
#[derive(Default)]
pub(super) struct HostCache {
    /// By the folders that a toolchain puts in front of `PATH`, and the `PATH` that a step sets for itself.
    search_paths: Mutex<BTreeMap<PathSetting, Arc<SearchPath>>>,
    /// By the digest of the input.
    scripts: Mutex<HashMap<Digest, Arc<OnceLock<InputScripts>>>>,
}

type PathSetting = (Vec<String>, Option<String>);

/// The folders of a `PATH`, and what each word has turned out to name in them.
struct SearchPath {
    folders: Vec<PathBuf>,
    programs: Mutex<BTreeMap<String, Option<Arc<Program>>>>,
}

struct Program {
    content: String,
    /// What `programs::wrapper_text` gives for it.
    text: Option<String>,
}

impl Implicit {
    /// What a script takes from the place where it runs. One in a container takes nothing.
    pub(super) fn of(
        build: &Build,
        rendered: &Rendered,
        inputs: &Inputs,
        plan: &Plan,
        products: &Products,
        workspace: &Workspace,
        cancel: &Cancel,
    ) -> Result<Implicit> {
        let mut implicit = Implicit::default();
        let mut inherited = &Environment::default();
        if let Place::Toolchain(toolchain) = build.place {
            if !matches!(&plan.tasks[toolchain].work, Work::Toolchain(recipe, _) if recipe.container.is_none()) {
                return Ok(implicit);
            }
            inherited = &products.get(toolchain)?.environment;
        }
        let mut named = Named::new(rendered, &inherited.variables);
        workspace.host.add_scripts(inputs, &mut named);
        implicit.is_incomplete = named.has_unknown();
        if matches!(build.place, Place::Board(..)) {
            implicit.is_incomplete |= inputs.values().any(|files| files.absolute_links().next().is_some());
            implicit.on_board = Some(named);
            return Ok(implicit);
        }
        named.add_wrapper(if build.command.script.shell == Shell::Sh { "/bin/sh" } else { "bash" });
        let search_path = workspace.host.search_path((inherited.path.clone(), rendered.env.get("PATH").cloned()));
        implicit.add_linked_files(inputs, &workspace.store.index, cancel)?;
        implicit.add_programs(named, &search_path, &workspace.store.index, cancel)?;
        Ok(implicit)
    }

    /// A fingerprint that only the holder of this account's key can test a guess against.
    pub(super) fn add_secret(&mut self, task: &str, name: &str, value: Option<&String>) {
        static KEY: LazyLock<[u8; 32]> = LazyLock::new(fingerprint_key);
        let mut mac = Hmac::<sha2::Sha256>::new_from_slice(&*KEY).expect("HMAC takes a key of any length");
        mac.update(serde_json::json!([task, name, value]).to_string().as_bytes());
        self.values.insert(format!("secret {name}"), hex::encode(mac.finalize().into_bytes()));
    }

    /// Adds the files of this machine that the inputs link to.
    fn add_linked_files(&mut self, inputs: &Inputs, index: &Index, cancel: &Cancel) -> Result<()> {
        for (name, files) in inputs {
            for (link, target) in files.absolute_links() {
                if target.is_file() {
                    self.values.insert(format!("file behind {name}/{link}"), content(target, index, cancel)?);
                }
                self.is_incomplete |= target.is_dir();
            }
        }
        Ok(())
    }

    /// Adds the programs that the script names, and those that they wrap.
    fn add_programs(&mut self, mut named: Named, path: &SearchPath, index: &Index, cancel: &Cancel) -> Result<()> {
        while let Some(words) = named.take_new() {
            for word in words {
                let Some(program) = path.program(&word, index, cancel)? else { continue };
                if let Some(text) = &program.text {
                    named.add_wrapper(text);
                }
                self.values.insert(["program ", &word].concat(), program.content.clone());
            }
        }
        Ok(())
    }
}

impl HostCache {
    fn add_scripts(&self, inputs: &Inputs, named: &mut Named) {
        for files in inputs.values() {
            let digest = files.digest();
            let slot = locked(&self.scripts).entry(digest).or_default().clone();
            named.add_input(slot.get_or_init(|| InputScripts::of(files)));
        }
    }

    fn search_path(&self, setting: PathSetting) -> Arc<SearchPath> {
        locked(&self.search_paths).entry(setting).or_insert_with_key(|setting| SearchPath::new(setting).into()).clone()
    }
}

impl SearchPath {
    fn new((in_front, own): &PathSetting) -> SearchPath {
        let host = HostExecutor { path: in_front.iter().map(PathBuf::from).collect(), ..HostExecutor::default() };
        let mut folders = own.as_ref().map_or_else(|| host.search_path(), |own| std::env::split_paths(own).collect());
        folders.retain(|folder| folder.is_absolute());
        SearchPath { folders, programs: Mutex::default() }
    }

    fn program(&self, word: &str, index: &Index, cancel: &Cancel) -> Result<Option<Arc<Program>>> {
        let mut known = locked(&self.programs);
        if let Some(program) = known.get(word) {
            return Ok(program.clone());
        }
        let mut program = None;
        // Joining an absolute word gives the word.
        if let Some(path) = self.folders.iter().map(|folder| folder.join(word)).find(|path| is_program(path)) {
            let text = programs::read_wrapper(&path);
            program = Some(Arc::new(Program { content: content(&path, index, cancel)?, text }));
        }
        known.insert(word.to_owned(), program.clone());
        Ok(program)
    }
}

fn is_program(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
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
