//! `boardrig man`: writes the manual pages, from the same text as `--help`.

use super::{Arguments, Context};
use boardrig_core::{Context as _, Result, fs};
use clap::CommandFactory;
use std::path::PathBuf;

/// Write a manual page for each command into a folder
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boardrig man ~/.local/share/man/man1")]
pub struct Args {
    /// Where the pages go. It is created if need be
    folder: PathBuf,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let folder = context.path(&args.folder);
    fs::create_dir(&folder)?;
    clap_mangen::generate_to(Arguments::command(), &folder)
        .context(|| format!("cannot write in {}", folder.display()))?;
    context.output(|| serde_json::json!({"folder": folder.to_string_lossy()}), String::new);
    Ok(0)
}
