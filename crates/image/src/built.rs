//! A finished image, as the code that flashes and checks boards needs it.
//!
//! It is read from the build's outputs, so a cached image serves as well as a new one.

use super::flash::Source;
use super::kernel::Installed;
use super::manifest::Identity;
use boardrig_core::{Context, Digest, Result, TaskContext};
use serde::Deserialize;
use std::path::PathBuf;

/// An image's files, and what a board that runs it must report.
#[derive(Debug)]
pub struct Built {
    pub file: PathBuf,
    pub bmap: PathBuf,
    pub identity: Identity,
    /// Of `file`.
    pub sha256: Digest,
    /// The paths that its modules must bring.
    pub devices: Vec<String>,
}

impl Built {
    /// `locate` gives the place of each output of the image `name`.
    pub fn find(name: &str, locate: impl Fn(&str) -> PathBuf) -> Result<Built> {
        #[derive(Deserialize)]
        struct Manifest {
            #[serde(flatten)]
            identity: Identity,
            image: Whole,
            modules: Vec<Installed>,
        }
        #[derive(Deserialize)]
        struct Whole {
            sha256: Digest,
        }
        let [file, bmap, manifest] = ["img", "img.bmap", "manifest.json"].map(|end| locate(&format!("{name}.{end}")));
        let action = format!("cannot read the manifest of image {name}");
        let json = std::fs::read(manifest).context(|| &action)?;
        let Manifest { identity, image, modules } = serde_json::from_slice(&json).context(|| &action)?;
        let devices = modules.into_iter().flat_map(|set| set.devices).collect();
        Ok(Built { file, bmap, identity, sha256: image.sha256, devices })
    }

    /// Opens the image for flashing, with its block map.
    pub fn source(&self, ctx: &TaskContext) -> Result<Source> {
        let mut source = Source::open(&self.file, Some(&self.bmap), false, ctx)?;
        source.identity = Some(self.identity.clone());
        source.sha256 = Some(self.sha256);
        Ok(source)
    }
}
