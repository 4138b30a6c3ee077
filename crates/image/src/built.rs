//! An image as boards are given it: its file, and what a board that runs it must report.

use super::flash::Source;
use super::kernel::Installed;
use super::manifest::Identity;
use boardrig_core::{Context, Result, TaskContext};
use serde::Deserialize;
use std::path::PathBuf;

#[derive(Debug)]
pub struct Built {
    pub file: PathBuf,
    pub bmap: PathBuf,
    pub identity: Identity,
    /// The paths that its modules must bring.
    pub devices: Vec<String>,
}

impl Built {
    /// `locate` gives the place of each output of the image `name`.
    pub fn find(name: &str, locate: impl Fn(&str) -> PathBuf) -> Result<Built> {
        #[derive(Deserialize)]
        struct Manifest {
            name: String,
            identity: boardrig_core::Digest,
            modules: Vec<Installed>,
        }
        let [file, bmap, manifest] = ["img", "img.bmap", "manifest.json"].map(|end| locate(&format!("{name}.{end}")));
        let reading = || format!("cannot read the manifest of image {name}");
        let Manifest { name, identity, modules } =
            serde_json::from_slice(&std::fs::read(manifest).context(reading)?).context(reading)?;
        let devices = modules.into_iter().flat_map(|set| set.devices).collect();
        Ok(Built { file, bmap, identity: Identity { name, identity }, devices })
    }

    pub fn source(&self, ctx: &TaskContext) -> Result<Source> {
        Source::open(&self.file, Some(&self.bmap), false, ctx)
    }
}
