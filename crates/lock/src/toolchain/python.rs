//! Python environments. pip, with the machine's own configuration, chooses and downloads; the lock holds each file's
//! hash; a virtual environment gets exactly those files. `python_env.py` does the part that needs the interpreter.

use super::interpreter::{self, HELPER, Interpreter};
use super::site::{FailurePatterns, Stack, WorkDir};
use super::{Packages, archived, from_json, values};
use boardrig_core::{Class, Context, Digest, Error, Result, text};
use boardrig_recipe::Python;
use boardrig_store::{self as store, Entry, Item};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::Path;

const FAILURES: FailurePatterns = FailurePatterns {
    changed: &["DO NOT MATCH THE HASHES"],
    network: &[
        "Could not fetch URL",
        "ConnectionError",
        "TimeoutError",
        "ProtocolError",
        "Max retries",
        "HTTP error 5",
    ],
    cause: &["No matching distribution", "ERROR: Cannot install", "not a supported wheel", "is invalid", "OSError"],
    settings: "the index in `pip config list`",
};

/// Puts the Python environment on the stack.
pub fn add(recipe: &Python, pins: &mut BTreeMap<String, Packages>, install: bool, stack: &mut Stack) -> Result<()> {
    let interpreter = interpreter::of_stack(recipe, stack)?;
    let wheels = wheels(recipe, stack)?;
    let mut installer = Installer { interpreter: &interpreter, wheels: &wheels, work_dir: None };
    let packages = match pins.get(&interpreter.tag) {
        Some(packages) if wheels.values().all(|wheel| is_pinned(wheel, packages)) => packages.clone(),
        _ => installer.resolve(recipe, pins.get(&interpreter.tag).or(pins.values().next()), stack)?,
    };
    pins.insert(interpreter.tag.clone(), packages.clone());
    if !install {
        return Ok(());
    }
    if let Some(dir) = stack.archive {
        installer.archive(&packages, &dir.join(archived::folder(&packages)), stack)?;
    }
    stack.identity = Digest::of_json(&(stack.identity, &interpreter.version, &interpreter.tag, &packages));
    let key = Digest::of_json(&(stack.identity, &interpreter.executable));
    let prefix = stack.environment(&key, |stack| installer.install(&key, &packages, stack))?;
    stack.path.insert(0, format!("{prefix}/bin"));
    stack.scope = stack.scope.clone().with("site_packages", format!("{prefix}/{}", interpreter.site_packages));
    // Without a fixed seed, the order of a set of strings changes from run to run, and converters' outputs with it.
    stack.env.extend([("VIRTUAL_ENV".to_owned(), prefix), ("PYTHONHASHSEED".to_owned(), "0".to_owned())]);
    let python = format!("python {}", interpreter.version);
    if !stack.summary.contains(&python) {
        stack.summary.push(python);
    }
    stack.summarize(recipe.packages.iter().chain(&recipe.no_deps), &packages);
    Ok(())
}

fn is_pinned(wheel: &Item, packages: &Packages) -> bool {
    packages.values().any(|package| Some(package.sha256) == wheel.entry.sha256())
}

/// The recipe's own wheels, by file name.
fn wheels(recipe: &Python, stack: &Stack) -> Result<BTreeMap<String, Item>> {
    let mut wheels = BTreeMap::new();
    for (n, written) in recipe.wheels.iter().enumerate() {
        let before = wheels.len();
        for (path, item) in stack.request.inputs.get(&format!("wheel_{n}")).into_iter().flat_map(|files| &files.0) {
            if matches!(item.entry, Entry::File { .. }) && path.ends_with(".whl") {
                wheels.insert(path.rsplit('/').next().unwrap_or(path).to_owned(), item.clone());
            }
        }
        if wheels.len() == before {
            let error = Error::failed(format!("{} adds no wheel", written.value)).at(&written.span);
            return Err(error.help("name a `.whl` file, or a folder or a recipe that has some"));
        }
    }
    Ok(wheels)
}

/// A work folder that has the helper and these wheels.
fn helper_dir(wheels: &BTreeMap<String, Item>, stack: &Stack) -> Result<WorkDir> {
    let work_dir = WorkDir::new(stack.cache_dir())?;
    work_dir.write("python_env.py", HELPER)?;
    for (name, item) in wheels {
        item.create(&work_dir.input("packages").join(name), &stack.ctx.cancel)?;
    }
    Ok(work_dir)
}

struct Installer<'a> {
    interpreter: &'a Interpreter,
    wheels: &'a BTreeMap<String, Item>,
    /// Keeps what resolving downloaded, for installing.
    work_dir: Option<WorkDir>,
}

impl Installer<'_> {
    /// Lays out the helper with its orders, and returns the script that runs it.
    fn order(&mut self, action: &str, mut orders: Value, stack: &Stack) -> Result<(String, &WorkDir)> {
        self.interpreter.need_pip()?;
        let work_dir = self.work_dir.take().map_or_else(|| helper_dir(self.wheels, stack), Ok)?;
        let recipe = stack.request.recipe;
        orders["inherit"] = (recipe.conda.is_some() || recipe.container.is_some()).into();
        orders["compile"] = recipe.container.is_some().into();
        work_dir.write("orders.json", orders.to_string())?;
        let python = text::shell_word(&self.interpreter.executable);
        Ok((format!("{python} -E \"$IN/python_env.py\" {action}"), self.work_dir.insert(work_dir)))
    }

    /// Chooses packages, keeping the versions of `like` if that is possible.
    fn resolve(&mut self, recipe: &Python, like: Option<&Packages>, stack: &Stack) -> Result<Packages> {
        if recipe.packages.is_empty() && recipe.no_deps.is_empty() && recipe.wheels.is_empty() {
            return Ok(Packages::new());
        }
        stack.may_resolve("the Python packages", &self.interpreter.tag)?;
        let orders = json!({"packages": values(&recipe.packages), "no_deps": values(&recipe.no_deps), "like": like});
        let (script, work_dir) = self.order("resolve", orders, stack)?;
        let answer = stack.ask(&script, work_dir);
        let answer = match answer.map_err(|error| stack.explain(error, "resolve the Python packages", &FAILURES)) {
            Err(error) if error.class == Class::Failed && like.is_some() => return self.resolve(recipe, None, stack),
            answer => answer?,
        };
        let downloads = work_dir.input("packages");
        boardrig_core::fs::remove(&downloads)
            .and_then(|()| std::fs::rename(work_dir.out().join("packages"), &downloads))
            .context(|| "cannot keep the downloads")?;
        from_json(&answer, "pip")
    }

    /// Like `order`, for an action that takes the pinned files: from an unpacked archive, or else from the index.
    fn order_pinned(&mut self, action: &str, packages: &Packages, stack: &Stack) -> Result<(String, &WorkDir)> {
        if self.work_dir.is_none() && packages.len() > self.wheels.len() {
            match archived::packages(packages, stack)? {
                Some(files) => self.work_dir = Some(helper_dir(&files.0, stack)?),
                None => stack
                    .request
                    .lockfile
                    .need_network(&format!("install the Python packages of {}", stack.request.id))?,
            }
        }
        self.order(action, json!({"pins": packages}), stack)
    }

    /// Copies every pinned file into `dir`, and notes what else installing them takes.
    fn archive(&mut self, packages: &Packages, dir: &Path, stack: &mut Stack) -> Result<()> {
        let recipe = stack.request.recipe;
        if recipe.conda.is_none() && recipe.container.is_none() {
            let Interpreter { version, tag, .. } = self.interpreter;
            stack.needs.push(format!("Python {version} ({tag}) with pip"));
        }
        stack.ctx.status(format!("downloading {}", text::count(packages.len(), "Python package")));
        let (script, work_dir) = self.order_pinned("download", packages, stack)?;
        let downloaded = stack.site.run(&script, None, work_dir, stack.ctx);
        downloaded.map_err(|error| stack.explain(error, "download the Python packages", &FAILURES))?;
        let files = store::scan(&work_dir.out().join("pinned"), None, &stack.ctx.cancel)?;
        for name in files.0.keys().filter(|name| !name.ends_with(".whl")) {
            stack.needs.push(format!("pip's index, for the tools that build {name}, which is not a wheel"));
        }
        if dir.exists() { Ok(()) } else { files.copy_to(dir, &stack.ctx.cancel) }
    }

    fn install(&mut self, key: &Digest, packages: &Packages, stack: &mut Stack) -> Result<()> {
        stack.ctx.status(format!("installing {}", text::count(packages.len(), "Python package")));
        let (script, work_dir) = self.order_pinned("install", packages, stack)?;
        let installed = stack.site.install(key, &script, work_dir, stack.ctx);
        installed.map_err(|error| stack.explain(error, "install the Python packages", &FAILURES))
    }
}
