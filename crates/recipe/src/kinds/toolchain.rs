//! `kind: toolchain`: a place (this machine or a container), and the environments that are installed in it.

use super::{check_env_names, check_input_names, exactly_one};
use crate::{Scope, ShortOr, Text};
use boardrig_core::Error;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;

/// Where scripts run, and what is installed there.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Toolchain {
    /// Runs scripts on this machine.
    pub host: Option<Host>,
    /// Runs scripts in a container.
    pub container: Option<Container>,
    /// A conda environment, on the host or in the container.
    pub conda: Option<Conda>,
    /// A Python virtual environment, on top of the host, the container or conda.
    pub python: Option<Python>,
    /// Environment variables for every script; a step's own `env` wins. Values may use `{{ site_packages }}` and `{{
    /// conda_prefix }}`.
    pub env: BTreeMap<String, Text>,
    /// Folders to put in front of PATH. They may use `{{ site_packages }}` and `{{ conda_prefix }}`.
    pub path: Vec<Text>,
}

/// This machine, as a place to run scripts.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Host {
    /// Programs on PATH. A change to the content of one causes a rebuild; a change to what it loads or calls does not.
    pub tools: Vec<Text>,
}

/// A container image, and how to run scripts in it.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Container {
    /// An image that the engine has, or else pulls with the credentials of `docker login`. With `archive`, it chooses
    /// among the archive's images.
    pub image: Option<Text>,
    /// A file that `docker save` wrote: a path, or a recipe's output.
    pub archive: Option<Text>,
    /// The path of a Dockerfile to build the image from.
    pub dockerfile: Option<Text>,
    /// The build context, by default the Dockerfile's folder. `.dockerignore` applies.
    pub context: Option<Text>,
    /// Paths and references to add to the build context, each in a folder of this name.
    pub inputs: BTreeMap<String, Text>,
    /// Values for the Dockerfile's `ARG`s.
    pub args: BTreeMap<String, String>,
    /// Lets the build reach the network, which flags results `unpinned`.
    pub network: bool,
    /// Who runs scripts: `image` for the image's own user, or a name or `UID[:GID]`. By default, the user who runs
    /// boardrig.
    pub user: Option<Text>,
    /// `image` for the image's own entry point, or `{command: […]}`. By default, none.
    pub entrypoint: Option<ShortOr<Entrypoint, Command>>,
    /// Reads the user's profile and `.bashrc` before each script.
    pub login: bool,
    /// Device files of the engine's machine, as `PATH[:PATH_INSIDE]`.
    pub devices: Vec<Text>,
}

/// The image's own entry point.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Entrypoint {
    Image,
}

/// An entry point in place of the image's.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Command {
    /// A program and its first arguments. It must run the arguments that follow.
    pub command: Vec<String>,
}

/// A conda environment.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Conda {
    /// Packages, such as `numpy` or `python=3.11`.
    pub packages: Vec<Text>,
    /// Where the packages come from. By default, conda-forge.
    pub channels: Vec<Text>,
}

/// A Python virtual environment.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Python {
    /// The Python version, such as `3.11`. By default, that of `python3`.
    pub version: Option<Text>,
    /// Packages of an index, such as `numpy` or `onnx==1.17.0`.
    pub packages: Vec<Text>,
    /// Packages to install without their dependencies.
    pub no_deps: Vec<Text>,
    /// Wheels that no index has: paths, or recipes' outputs.
    pub wheels: Vec<Text>,
}

impl Toolchain {
    /// The paths and references whose files it is made from, by the names that `lock::toolchain::prepare` expects.
    pub fn inputs(&self) -> BTreeMap<String, Text> {
        let mut inputs = BTreeMap::new();
        if let Some(container) = &self.container {
            inputs.extend(container.archive.clone().map(|archive| ("archive".to_owned(), archive)));
            inputs.extend(container.inputs.iter().map(|(name, input)| (format!("context_{name}"), input.clone())));
        }
        let wheels = self.python.iter().flat_map(|python| &python.wheels);
        inputs.extend(wheels.enumerate().map(|(n, wheel)| (format!("wheel_{n}"), wheel.clone())));
        inputs
    }

    /// Whether its steps can run on any machine that has the image. Devices tie them to this one.
    pub fn suits_cluster(&self) -> bool {
        self.container.as_ref().is_some_and(|container| container.devices.is_empty())
    }

    /// Whether it says what its programs are, so that its results mean the same on another machine.
    pub fn is_pinned(&self) -> bool {
        let names_tools = self.host.as_ref().is_some_and(|host| !host.tools.is_empty());
        names_tools || self.container.is_some() || self.conda.is_some() || self.python.is_some()
    }

    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        // An environment needs no place beside it, and runs on the host by default.
        let has_environment = self.python.is_some() || self.conda.is_some();
        if self.host.is_some() && self.container.is_some() || !has_environment {
            let host = ("host", self.host.is_some());
            let keys = [host, ("container", self.container.is_some()), ("python", false), ("conda", false)];
            exactly_one(name, &name.span, &keys, errors);
        }
        check_env_names(&self.env, errors);
        if let Some(path) = self.env.get("PATH") {
            errors.push(path.error("a toolchain cannot replace PATH").help("list the folders to add under `path`"));
        }
        let mut scope = Scope::default();
        if self.python.is_some() {
            scope = scope.with("site_packages", "/");
        }
        if self.conda.is_some() {
            scope = scope.with("conda_prefix", "/");
        }
        errors.extend(self.env.values().filter_map(|value| scope.text(value).err()));
        errors.extend(self.path.iter().filter_map(|folder| scope.text(folder).and_then(|folder| folder.path()).err()));
        if let Some(container) = &self.container {
            container.check(name, errors);
        }
        if let Some(conda) = &self.conda {
            conda.check(name, errors);
        }
        if let Some(python) = &self.python {
            python.check(errors);
        }
    }
}

impl Container {
    fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        let image = ("image", self.image.is_some() && self.archive.is_none());
        let keys = [image, ("archive", self.archive.is_some()), ("dockerfile", self.dockerfile.is_some())];
        exactly_one(name, &name.span, &keys, errors);
        if let Some(image) = self.image.as_ref().filter(|image| !is_image_name(image)) {
            let error = image.error(format!("`{}` cannot name an image", image.value));
            errors.push(error.help("write it like `vendor/sdk:1.2`, in lower case before the tag"));
        }
        let builds = self.context.is_some() || !self.inputs.is_empty() || !self.args.is_empty() || self.network;
        if builds && self.dockerfile.is_none() {
            let error = name.error("a container's `context`, `inputs`, `args` and `network` are for its `dockerfile`");
            errors.push(error.help("remove them; a step that needs the network says `network: true` itself"));
        }
        for path in self.dockerfile.iter().chain(&self.context).filter(|path| !path.span.file.catalog) {
            errors.extend(path.existing_path().err());
        }
        check_input_names(&self.inputs, errors);
        for device in self.devices.iter().filter(|device| !device.split(':').all(|path| path.starts_with('/'))) {
            let error = device.is_not("a device's path");
            errors.push(error.help("write it like `/dev/apex_0`, or `/dev/ttyUSB1:/dev/ttyUSB0` to rename it"));
        }
    }
}

/// Whether this has the form `[HOST/]NAME[:TAG][@DIGEST]`. The engine's client puts it into a URL as it is.
pub fn is_image_name(name: &str) -> bool {
    let last = name.split('@').next().and_then(|name| name.rsplit('/').next()).unwrap_or_default();
    name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c))
        && name.split(['/', ':', '@']).all(|part| part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_'))
        && !last.split(':').next().unwrap_or_default().contains(|c: char| c.is_ascii_uppercase())
}

impl Conda {
    fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        if self.packages.is_empty() {
            errors.push(name.error("a conda environment needs packages").help("add `packages: [python=3.11]`"));
        }
        for package in self.packages.iter().filter(|package| !is_requirement(package)) {
            errors.push(package.is_not("a conda package").help("write it like `numpy` or `numpy=1.26.4`"));
        }
    }
}

impl Python {
    fn check(&self, errors: &mut Vec<Error>) {
        if let Some(version) = &self.version
            && !(version.starts_with('3') && version.split('.').all(|part| part.parse::<u16>().is_ok()))
        {
            errors.push(version.is_not("a version of Python 3").help("write it like `3.11`"));
        }
        for package in self.packages.iter().chain(&self.no_deps).filter(|package| !is_requirement(package)) {
            let help = "write it like `numpy` or `numpy==2.4.6`; a file goes under `wheels`, and an index in pip's own configuration";
            errors.push(package.is_not("a package of an index").help(help));
        }
    }
}

/// A name with conditions, and not an option, a file or a URL.
fn is_requirement(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && !text.contains(['/', '@', '\n', '\\'])
        && !text.contains(" -")
        && !text.ends_with(".whl")
}
