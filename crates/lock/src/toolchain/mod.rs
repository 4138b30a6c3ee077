//! Turns a toolchain recipe into a pinned place where scripts run.
//!
//! A toolchain is a stack: a site (this machine, or a container image), then a conda environment, then a Python one.
//! Each level is pinned, installed once under a key made of all that lies below it, and adds to the identity.

mod archived;
mod conda;
mod container;
mod dockerfile;
mod dockerignore;
mod host;
mod image;
mod interpreter;
mod micromamba;
mod python;
mod site;

pub use archived::{BuildFiles, TOOLCHAINS, archive, build_files};
pub(crate) use interpreter::with_pip;

use super::{Lockfile, sorted};
use boardrig_core::{Context, Digest, Error, Result, TaskContext};
use boardrig_exec::Executor;
use boardrig_exec::container::{Cluster, ClusterExecutor, Engine, PodImage, Settings};
use boardrig_recipe::{Scope, ShortOr, Text, Toolchain};
use boardrig_store::{Files, Index, Inputs};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use site::{Memo, Stack};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Below the user's cache.
const ENVIRONMENTS: &str = "environments";

/// A toolchain to pin or prepare, with all that this takes.
pub struct Request<'a> {
    /// `toolchain/NAME`.
    pub id: &'a str,
    pub recipe: &'a Toolchain,
    /// The files of `Toolchain::inputs`.
    pub inputs: &'a Inputs,
    pub index: &'a Index,
    pub lockfile: &'a Lockfile,
}

/// A toolchain in which scripts can run.
pub struct Ready {
    /// Enters every cache key. It is the same on every machine that has the same toolchain.
    pub identity: Digest,
    pub summary: String,
    pub executor: Arc<dyn Executor>,
    /// Whether it had to be installed, pulled or built now.
    pub fresh: bool,
    /// Whether it was made with what the network gave at the time.
    pub unpinned: bool,
    pub environment: Environment,
}

/// What a toolchain adds to a script's environment.
#[derive(Default, Serialize, Deserialize)]
pub struct Environment {
    /// The folders in front of `PATH`.
    pub path: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Pin {
    /// The toolchain's image, or its Dockerfile's bases.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    images: BTreeMap<String, image::ImagePin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    archive: Option<Digest>,
    /// By platform.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    conda: BTreeMap<String, Packages>,
    /// By interpreter and platform.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    python: BTreeMap<String, Packages>,
}

type Packages = BTreeMap<String, Package>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Package {
    version: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    build: Option<String>,
    sha256: Digest,
}

/// The spec under which a toolchain is pinned, or `None` if nothing of it goes into the lock.
pub fn spec(recipe: &Toolchain) -> Option<Digest> {
    let conda = recipe.conda.as_ref().map(|conda| json!([sorted(&conda.packages), values(&conda.channels)]));
    let python = recipe.python.as_ref().map(|python| {
        json!([values(&python.version), sorted(&python.packages), sorted(&python.no_deps), sorted(&python.wheels)])
    });
    let container = recipe.container.as_ref().filter(|container| container.archive.as_ref().is_none_or(Text::is_path));
    let container = container.map(|container| json!([values(&container.image), values(&container.archive)]));
    let parts = [container, conda, python];
    if parts.iter().all(Option::is_none) { None } else { Some(Digest::of_json(&parts)) }
}

/// Adds what the lock lacks. Only a level that another one is resolved in gets installed.
pub fn pin(request: &Request, ctx: &TaskContext) -> Result<()> {
    if spec(request.recipe).is_some() {
        assemble(request, false, None, ctx)?;
    }
    Ok(())
}

/// Pins and installs whatever is missing. With a cluster, scripts run there if they can.
pub fn prepare(request: &Request, cluster: Option<&Arc<Cluster>>, ctx: &TaskContext) -> Result<Ready> {
    let cluster = if request.recipe.suits_cluster() { cluster } else { None };
    let in_registry = if cluster.is_some() { left_in_registry(request, ctx)? } else { None };
    let (mut stack, pin) = match in_registry {
        Some(found) => found,
        None => assemble(request, true, None, ctx)?,
    };
    let mut folders = Vec::new();
    for folder in &request.recipe.path {
        let folder = stack.scope.text(folder)?;
        folders.push(if request.recipe.container.is_some() { folder.value } else { utf8(&folder.path()?)? });
    }
    stack.path.splice(..0, folders);
    for (name, value) in &request.recipe.env {
        stack.env.insert(name.clone(), stack.scope.text(value)?.value);
    }
    let tools = host::tools(request, &stack.path, ctx)?;
    stack.summary.extend(tools.iter().map(|(name, sha256)| format!("{name} {}", sha256.short())));
    let identity = identity(stack.identity, request, &tools);
    let parts = stack.summary.join(", ");
    let summary = if parts.is_empty() { "host".to_owned() } else { format!("{parts} ({})", identity.short()) };
    let environment = Environment { path: stack.path.clone(), variables: stack.env.clone() };
    if !is_plain(request.recipe) {
        last_seen(request, &pin, ctx)?.put(&(stack.identity, &environment))?;
    }
    let site = stack.site.in_container();
    let published = stack.published.map(PodImage::Published);
    let image = published.or_else(|| site.map(|site| PodImage::InEngine(site.engine.clone(), site.image.clone())));
    let executor: Arc<dyn Executor> = match (cluster, image, &request.recipe.container) {
        (Some(cluster), Some(image), Some(recipe)) => {
            let mut settings = Settings { path: stack.path, env: stack.env, ..container::settings(recipe, None) };
            settings.entrypoint = site.map_or(settings.entrypoint, |site| site.settings.entrypoint.clone());
            Arc::new(ClusterExecutor { cluster: cluster.clone(), image: image.into(), settings })
        }
        _ => stack.site.executor(stack.path, stack.env),
    };
    Ok(Ready { identity, summary, executor, fresh: stack.fresh, unpinned: stack.unpinned, environment })
}

/// The stack of a toolchain that is only a registry's image. A cluster pulls that, so this machine needs no engine
/// once it is pinned.
fn left_in_registry<'a>(request: &'a Request, ctx: &'a TaskContext) -> Result<Option<(Stack<'a>, Pin)>> {
    let recipe = request.recipe;
    let container = recipe.container.as_ref().filter(|container| {
        let needs_a_look = matches!(container.entrypoint, Some(ShortOr::Short(_)));
        container.archive.is_none() && !needs_a_look && recipe.conda.is_none() && recipe.python.is_none()
    });
    let Some(name) = container.and_then(|container| container.image.as_ref()) else { return Ok(None) };
    let (stack, pin) = assemble(request, false, None, ctx)?;
    Ok(image::published(name, &pin, stack).map(|stack| (stack, pin)))
}

/// The identity and the environment, if they are known without the network or an engine.
pub fn peek(request: &Request) -> Result<Option<(Digest, Environment)>> {
    let ctx = TaskContext::default();
    if is_plain(request.recipe) {
        return Ok(prepare(request, None, &ctx).ok().map(|ready| (ready.identity, ready.environment)));
    }
    let seen = last_seen(request, &stored_pin(request)?, &ctx).ok();
    let Some((below, environment)) = seen.and_then(|memo| memo.get::<(Digest, Environment)>()) else { return Ok(None) };
    let tools = host::tools(request, &environment.path, &ctx).ok();
    Ok(tools.map(|tools| (identity(below, request, &tools), environment)))
}

/// `below` stands for the container and the environments.
fn identity(below: Digest, request: &Request, tools: &impl serde::Serialize) -> Digest {
    Digest::of_json(&(below, settings(request.recipe), tools))
}

/// The folders that `gc` may delete whole, once it has an exclusive lock on the folder.
pub fn cached(cache_dir: &Path) -> Vec<PathBuf> {
    let entries = cache_dir.join(ENVIRONMENTS).read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
}

/// The programs that toolchains use, each with its version or the reason that it cannot be used.
pub fn requirements() -> Vec<(&'static str, Result<String>)> {
    let ctx = TaskContext::default();
    vec![("Python environments", interpreter::describe(&ctx)), ("conda environments", micromamba::describe(&ctx))]
}

/// Whether there is nothing to install.
fn is_plain(recipe: &Toolchain) -> bool {
    recipe.container.is_none() && recipe.conda.is_none() && recipe.python.is_none()
}

fn stored_pin(request: &Request) -> Result<Pin> {
    let stored = spec(request.recipe).map(|spec| request.lockfile.get(request.id, &spec)).transpose()?;
    Ok(stored.flatten().unwrap_or_default())
}

/// Goes up the stack. Without `install`, the top level is only pinned. Each level puts its downloads into `archive`.
fn assemble<'a>(
    request: &'a Request,
    install: bool,
    archive: Option<&'a Path>,
    ctx: &'a TaskContext,
) -> Result<(Stack<'a>, Pin)> {
    let mut pin = stored_pin(request)?;
    let recipe = request.recipe;
    let mut stack = Stack {
        request,
        ctx,
        site: Box::new(host::HostSite::new(&request.lockfile.cache_dir)),
        identity: Digest::of("host"),
        path: Vec::new(),
        env: BTreeMap::new(),
        scope: Scope::default(),
        summary: Vec::new(),
        fresh: false,
        unpinned: false,
        published: None,
        archive,
        needs: Vec::new(),
    };
    if let Some(container) = &recipe.container {
        let provider = image::ImageProvider { recipe: container, request, ctx };
        if install || recipe.conda.is_some() || recipe.python.is_some() {
            let image::Base { image, identity, summary, archived_as } = provider.provide(&mut pin)?;
            if let Some((dir, name)) = archive.zip(archived_as) {
                archived::save_image(&image, &name, dir, ctx)?;
            }
            stack.needs.push(format!("Docker or Podman, able to run {} images", image.architecture));
            stack.fresh = image.fresh;
            let task = request.id.to_owned();
            let settings = container::settings(container, Some(&image));
            let site = Box::new(container::ContainerSite { task, engine: Engine::get(ctx)?, image, settings });
            stack = Stack { site, identity, summary: vec![summary], unpinned: container.network, ..stack };
        } else {
            provider.pin(&mut pin)?;
        }
    }
    if let Some(host) = recipe.host.as_ref().filter(|host| !host.tools.is_empty()) {
        stack.needs.push(format!("the machine that it describes, with {}", values(&host.tools).join(", ")));
    }
    if let Some(conda) = &recipe.conda {
        conda::add(conda, &mut pin.conda, install || recipe.python.is_some(), &mut stack)?;
    }
    if let Some(python) = &recipe.python {
        python::add(python, &mut pin.python, install, &mut stack)?;
    }
    if let Some(spec) = spec(recipe) {
        request.lockfile.put(request.id, &spec, &pin, ctx)?;
    }
    Ok((stack, pin))
}

/// Where `prepare` leaves the stack's identity for `peek`, under all that it follows from.
fn last_seen(request: &Request, pin: &Pin, ctx: &TaskContext) -> Result<Memo> {
    let recipe = request.recipe;
    let on_host = if recipe.container.is_none() && recipe.conda.is_none() { recipe.python.as_ref() } else { None };
    let interpreter = on_host.map(|python| interpreter::remembered(python, &request.lockfile.cache_dir));
    let inputs: Vec<Digest> = request.inputs.values().map(Files::digest).collect();
    let provider = recipe.container.as_ref().map(|recipe| image::ImageProvider { recipe, request, ctx });
    let image = provider.map(|provider| provider.inputs_digest()).transpose()?;
    Ok(Memo::about(&request.lockfile.cache_dir, &(spec(recipe), settings(recipe), pin, inputs, interpreter, image)))
}

/// What changes how scripts run, and installs nothing.
fn settings(recipe: &Toolchain) -> Value {
    let env: BTreeMap<_, _> = recipe.env.iter().map(|(name, value)| (name, &value.value)).collect();
    json!([env, values(&recipe.path), recipe.container.as_ref().map(|recipe| container::settings(recipe, None))])
}

fn values<'a>(texts: impl IntoIterator<Item = &'a Text>) -> Vec<&'a str> {
    texts.into_iter().map(|text| text.as_str()).collect()
}

fn utf8(path: &Path) -> Result<String> {
    path.to_str().map(str::to_owned).ok_or_else(|| Error::failed(format!("the path {} is not UTF-8", path.display())))
}

fn from_json<T: serde::de::DeserializeOwned>(json: &str, whose: &str) -> Result<T> {
    serde_json::from_str(json).context(|| format!("cannot read the answer of {whose}"))
}
