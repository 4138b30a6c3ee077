//! `boardrig flash`.

use super::{Context, diagnostic};
use crate::base::{Error, Log, Monitor, Notice, Result};
use crate::image::flash::{self, Source, Target};
use crate::recipe::exact_size;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

/// Write an image to a card, and read it back
#[derive(clap::Args)]
pub struct Args {
    /// An image recipe, which is built if need be, or a file: plain, .xz, .zst, .gz, .bz2 or .zip
    image: String,
    /// The card, such as /dev/sdb, or an existing file that stands in for one
    #[arg(long, value_name = "DEVICE_OR_FILE", required = true)]
    to: Option<PathBuf>,
    /// Do not ask before erasing
    #[arg(long, short)]
    yes: bool,
    /// Write nothing: only compare the card with the image
    #[arg(long)]
    check: bool,
    /// Admit a fixed disk, or one that is larger than cards are
    #[arg(long)]
    any_disk: bool,
    /// Use this block map, even if another tool made it
    #[arg(long, value_name = "FILE")]
    bmap: Option<PathBuf>,
    /// Write every byte of the image
    #[arg(long, conflicts_with = "bmap")]
    no_bmap: bool,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let image = image_file(&args.image, context)?;
    let bmap = args.bmap.as_ref().map(|bmap| context.path(bmap));
    let source = Source::open(&image, bmap.as_deref(), !args.no_bmap, &context.monitor())?;
    let to = context.path(args.to.as_deref().expect("clap requires it"));
    let target = Target::open(&to, &source, args.any_disk, !args.check)?;
    if !args.check {
        confirm(
            &format!("all data on {} ({}, {})", target.name, target.description, exact_size(target.size)),
            &args,
            context,
        )?;
        flash::write(&source, &target, &progress(context))?;
    }
    flash::read_back(&source, &target, &progress(context))?;
    let (mapped, size) = (source.mapped(), source.size);
    let written = if args.check { 0 } else { mapped };
    context.output(
        || json!({"exit": 0, "image": image, "to": to, "bmap": source.bmap, "size": size, "written": written, "verified": mapped}),
        || match args.check {
            true => format!("{} holds {}: compared {}", target.name, image.display(), exact_size(mapped)),
            false => format!("flashed {} to {}: wrote and read back {}", image.display(), target.name, exact_size(mapped)),
        },
    );
    Ok(0)
}

fn image_file(written: &str, context: &Context) -> Result<PathBuf> {
    let path = context.path(Path::new(written));
    if !path.is_file() {
        return Err(Error::usage(format!("there is no file {written}")).help("name an `.img` file"));
    }
    Ok(path)
}

fn confirm(what: &str, args: &Args, context: &Context) -> Result<()> {
    if args.yes {
        return Ok(());
    }
    if !std::io::stdin().is_terminal() {
        return Err(
            Error::usage(format!("this would erase {what}, and there is no terminal to ask on")).help("add `--yes`")
        );
    }
    diagnostic::say(&format!("This erases {what}. Type `yes` to go on:"));
    // Ctrl-C only cancels a token by now, and a blocked read would not notice.
    let (cancel, answer) = (context.cancel(), std::thread::spawn(|| std::io::stdin().lines().next()));
    while !answer.is_finished() {
        cancel.sleep(crate::base::Cancel::POLL)?;
    }
    match answer.join() {
        Ok(Some(Ok(line))) if line.trim().eq_ignore_ascii_case("yes") => Ok(()),
        _ => Err(Error::usage("not confirmed, so nothing was written")),
    }
}

/// A bar on a terminal, and elsewhere a line for each tenth.
fn progress(context: &Context) -> Monitor {
    let style = ProgressStyle::with_template("{msg:12} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
    let bar = ProgressBar::no_length()
        .with_style(style.expect("the template is fixed"))
        .with_finish(ProgressFinish::AndClear);
    Monitor::new(context.cancel(), Log::default(), move |notice| match notice {
        Notice::Status(doing) => {
            bar.set_message(doing);
            bar.reset();
        }
        Notice::Transfer { done, total } => {
            let total = total.unwrap_or(done).max(1);
            if bar.is_hidden() && done * 10 / total > bar.position() * 10 / total {
                diagnostic::say(&format!("{} {}%", bar.message(), done * 100 / total));
            }
            bar.set_length(total);
            bar.set_position(done);
        }
        Notice::Info(line) => bar.suspend(|| diagnostic::say(&line)),
        Notice::Warning(line) => bar.suspend(|| diagnostic::say(&diagnostic::warning(&line))),
    })
}
