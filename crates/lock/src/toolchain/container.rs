//! An image as a site. Each environment becomes an image on top of it, so it also works on a remote engine.
//!
//! Installers run inside, where they see the image's own interpreter and libraries. They are lent this machine's
//! network, with its proxies, certificates, indexes and channels; none of that stays in the image.

use super::site::{Site, WorkDir};
use boardrig_core::{Context, Digest, Result, TaskContext, fs, process};
use boardrig_exec::container::{ContainerExecutor, ENVIRONMENTS, Engine, Image, Run, Settings};
use boardrig_exec::{Executor, Limits};
use boardrig_recipe::{Container, ShortOr};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

const ROOT: &str = "/boardrig-setup";
/// pip's settings that say where packages are and how to reach them.
const PIP_SETTINGS: [&str; 11] = [
    "index-url",
    "extra-index-url",
    "no-index",
    "find-links",
    "trusted-host",
    "proxy",
    "cert",
    "client-cert",
    "timeout",
    "default-timeout",
    "retries",
];

/// The recipe's settings, with `image` standing for what this image has.
pub fn settings(recipe: &Container, image: Option<&Image>) -> Settings {
    let user = recipe.user.as_ref().map(|user| match (user.as_str(), image) {
        ("image", Some(image)) if !image.user.is_empty() => image.user.clone(),
        // An image of a bare BusyBox has no list of users.
        ("image", Some(_)) | ("root", _) => "0".to_owned(),
        (stated, _) => stated.to_owned(),
    });
    let entrypoint = match (&recipe.entrypoint, image) {
        (None, _) => Vec::new(),
        (Some(ShortOr::Long(stated)), _) => stated.command.clone(),
        (Some(ShortOr::Short(_)), Some(image)) => image.entrypoint.clone(),
        (Some(ShortOr::Short(_)), None) => vec!["image".to_owned()],
    };
    let devices = recipe.devices.iter().map(|device| device.value.clone()).collect();
    Settings { user, entrypoint, login: recipe.login, devices, ..Settings::default() }
}

/// An image in an engine. Entering an environment replaces it with the image that has that environment.
pub struct ContainerSite {
    pub task: String,
    pub engine: Arc<Engine>,
    pub image: Image,
    pub settings: Settings,
}

impl ContainerSite {
    /// An environment belongs to the very layers that it was installed on.
    fn name(&self, key: &Digest) -> String {
        format!("boardrig/toolchain:{}", Digest::of_json(&(key, self.image.content)))
    }
}

fn prefix(key: &Digest) -> String {
    format!("{ENVIRONMENTS}/{}", key.short())
}

impl Site for ContainerSite {
    fn platform(&self) -> String {
        format!("linux-{}", self.image.architecture.replace("amd64", "64").replace("arm64", "aarch64"))
    }

    fn run(&self, script: &str, key: Option<&Digest>, work_dir: &WorkDir, ctx: &TaskContext) -> Result<()> {
        let user = self.settings.user.clone().or(Some("0".to_owned()));
        let folders = [("IN", "in"), ("OUT", "out"), ("DOWNLOADS", "work/downloads"), ("TMPDIR", "work")];
        let folders = folders.map(|(name, folder)| (name.to_owned(), format!("{ROOT}/{folder}")));
        let name = key.map(|key| self.name(key));
        let tidy =
            if key.is_some() { format!("cd /; rm -rf {ROOT}/in {ROOT}/work {ROOT}/home") } else { String::new() };
        let run = Run {
            task: &self.task,
            image: &self.image.id,
            settings: &Settings { user, devices: Vec::new(), ..self.settings.clone() },
            dir: work_dir.dir(),
            root: ROOT,
            hostname: "boardrig",
            shell: &["sh", "-eu"],
            script: &format!("{script}\n{tidy}"),
            env: folders.into_iter().chain(key.map(|key| ("PREFIX".to_owned(), prefix(key)))).collect(),
            secrets: &network_settings(work_dir, ctx)?,
            network: "host",
            limits: Limits::default(),
            timeout: None,
            install: name.as_deref(),
        };
        self.engine.run(&run, ctx)
    }

    fn enter(&mut self, key: &Digest, ctx: &TaskContext) -> Result<Option<String>> {
        let Some(image) = self.engine.image(&self.name(key), &ctx.cancel)? else { return Ok(None) };
        self.image = image;
        Ok(Some(prefix(key)))
    }

    fn in_container(&self) -> Option<&ContainerSite> {
        Some(self)
    }

    fn executor(self: Box<Self>, path: Vec<String>, env: BTreeMap<String, String>) -> Arc<dyn Executor> {
        let settings = Settings { path, env, ..self.settings };
        Arc::new(ContainerExecutor { engine: self.engine, image: self.image.id, settings })
    }
}

/// The variables that carry this machine's settings, with the files that they name copied into the work folder.
fn network_settings(work_dir: &WorkDir, ctx: &TaskContext) -> Result<BTreeMap<String, String>> {
    let all = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let mut variables: BTreeMap<String, String> = all.filter(|(name, _)| is_proxy_variable(name)).collect();
    fs::remove(&work_dir.input("settings")).context(|| "cannot clear the workshop")?;
    let usual = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"].map(PathBuf::from);
    let mut bundles = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from).into_iter().chain(usual);
    if let Some(bundle) = bundles.find(|path| path.is_file()) {
        let bundle = copy_in(&bundle, work_dir, ctx)?;
        for name in ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "MAMBA_SSL_VERIFY"] {
            variables.insert(name.to_owned(), bundle.clone());
        }
    }
    if work_dir.input("micromamba").exists() {
        let query = "config list channel_alias custom_channels mirrored_channels proxy_servers";
        work_dir.write("condarc", output_of(&work_dir.input("micromamba"), query, ctx))?;
        variables.insert("CONDARC".to_owned(), format!("{ROOT}/in/condarc"));
    }
    if work_dir.input("orders.json").exists() {
        let listing = output_of(Path::new("python3"), "-m pip config list", ctx);
        for setting in PIP_SETTINGS {
            let name = format!("PIP_{}", setting.to_uppercase().replace('-', "_"));
            let Some(value) = std::env::var(&name).ok().or_else(|| pip_setting(&listing, setting)) else { continue };
            let words = value.split_whitespace().map(|word| match Path::new(word.trim_start_matches("file://")) {
                path if path.is_absolute() && path.exists() => copy_in(path, work_dir, ctx),
                _ => Ok(word.to_owned()),
            });
            variables.insert(name, words.collect::<Result<Vec<_>>>()?.join(" "));
        }
    }
    Ok(variables)
}

fn is_proxy_variable(name: &str) -> bool {
    name.to_lowercase().ends_with("_proxy") && name.chars().all(|c| c.is_ascii_alphabetic() || c == '_')
}

/// A value in the output of `pip config list`, from the section that counts most.
fn pip_setting(listing: &str, setting: &str) -> Option<String> {
    [":env:", "download", "install", "global"].iter().find_map(|section| {
        let start = format!("{section}.{setting}='");
        listing.lines().find_map(|line| Some(line.strip_prefix(&start)?.strip_suffix('\'')?.replace("\\n", " ")))
    })
}

/// Copies a file or folder of this machine for the installer, and returns its path in the container.
fn copy_in(path: &Path, work_dir: &WorkDir, ctx: &TaskContext) -> Result<String> {
    let folder = format!("settings/{}", Digest::of(path.as_os_str().as_encoded_bytes()).short());
    if !work_dir.input(&folder).exists() {
        boardrig_store::scan(path, None, &ctx.cancel)?.copy_to(&work_dir.input(&folder), &ctx.cancel)?;
    }
    let file = if path.is_file() { path.file_name() } else { None };
    Ok(format!("{ROOT}/in/{folder}/{}", file.unwrap_or_default().display()))
}

/// What a program prints on this machine for arguments that are plain words, or nothing if it fails.
fn output_of(program: &Path, words: &str, ctx: &TaskContext) -> String {
    let mut command = Command::new(program);
    command.args(words.split(' ')).current_dir("/");
    process::capture(command, None, &TaskContext::quiet(&ctx.cancel)).unwrap_or_default()
}
