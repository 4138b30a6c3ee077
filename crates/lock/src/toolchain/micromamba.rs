//! The program that makes conda environments: the one on PATH, or else a pinned release from conda-forge.

use super::host;
use crate::source::{self, Downloader};
use boardrig_core::{Context, Digest, Error, Result, TaskContext, fs, process};
use rattler_conda_types::{Channel, ChannelConfig};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use url::Url;

/// The program's place in its package.
const PROGRAM: &str = "bin/micromamba";
/// Where conda's clients look for the address of a mirror, the place that counts most first.
const ALIAS_VARIABLES: [&str; 2] = ["MAMBA_CHANNEL_ALIAS", "CONDA_CHANNEL_ALIAS"];
const SETTINGS_FILES: [&str; 2] = [".mambarc", ".condarc"];

/// What `micromamba.yaml` holds.
#[derive(Deserialize)]
struct Release {
    file: String,
    sha256: BTreeMap<String, Digest>,
}

/// Puts the program at `path`.
pub fn copy_to(path: &Path, downloader: &Downloader) -> Result<()> {
    if let Some(program) = fs::find_program("micromamba") {
        return std::fs::copy(&program, path).map(drop).context(|| format!("cannot copy {}", program.display()));
    }
    let (file, sha256) = pinned_file()?;
    let url = conda_forge()?.join(&file).context(|| "cannot work out micromamba's address")?;
    let files = source::unpacked("micromamba", &url, sha256, downloader).map_err(|error| {
        let help = "check the network, name a mirror of conda-forge in CONDA_CHANNEL_ALIAS, or put micromamba on PATH";
        error.during("cannot download micromamba").help(help)
    })?;
    let program = files.0.get(PROGRAM).ok_or_else(|| Error::failed(format!("{file} has no {PROGRAM}")))?;
    program.create(path, &downloader.ctx.cancel)
}

/// The version on PATH, or else what will be downloaded.
pub fn describe(ctx: &TaskContext) -> Result<String> {
    let Some(program) = fs::find_program("micromamba") else {
        let (file, _) = pinned_file()?;
        return Ok(format!("conda-forge's {file}, downloaded when it is first needed"));
    };
    let mut command = std::process::Command::new(program);
    command.arg("--version");
    Ok(format!("micromamba {}", process::capture(command, None, ctx)?.trim()))
}

/// The package for this machine, as a path in the channel, and its digest.
fn pinned_file() -> Result<(String, Digest)> {
    let release: Release = serde_saphyr::from_str(include_str!("micromamba.yaml")).expect("the file is well formed");
    let platform = host::platform();
    let Some(sha256) = release.sha256.get(&platform) else {
        let error = Error::failed(format!("conda environments need micromamba, and none is pinned for {platform}"));
        return Err(error.help("put that one program on PATH; it needs no set-up"));
    };
    Ok((format!("{platform}/{}", release.file), *sha256))
}

/// The channel's address, on the user's mirror if there is one.
fn conda_forge() -> Result<Url> {
    let mut config = ChannelConfig::default_with_root_dir(PathBuf::new());
    if let Some(alias) = channel_alias()? {
        let with_slash = format!("{}/", alias.trim_end_matches('/'));
        config.channel_alias = Url::parse(&with_slash).context(|| "conda's `channel_alias` is not an address")?;
    }
    Ok(Channel::from_name("conda-forge", &config).base_url.into())
}

fn channel_alias() -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct Settings {
        channel_alias: Option<String>,
    }
    if let Some(alias) = ALIAS_VARIABLES.iter().find_map(|name| std::env::var(name).ok()) {
        return Ok(Some(alias));
    }
    let home = std::env::home_dir().unwrap_or_default();
    for path in SETTINGS_FILES.map(|name| home.join(name)) {
        let Ok(text) = std::fs::read_to_string(&path) else { continue };
        let settings: Option<Settings> =
            serde_saphyr::from_str(&text).context(|| format!("cannot read {}", path.display()))?;
        if let Some(alias) = settings.and_then(|settings| settings.channel_alias) {
            return Ok(Some(alias));
        }
    }
    Ok(None)
}
