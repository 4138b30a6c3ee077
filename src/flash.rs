//! `boardrig flash`: writes an image to a card on this machine, or to a board of the farm.
//!
//! This file finds or builds the image, asks before erasing, and shows progress. The `image` crate checks the target, writes
//! and reads back; the `board` crate does so for `--board`.

use super::{Context, diagnostic};
use boardrig_board::Access;
use boardrig_core::{Error, Log, Notice, Result, TaskContext};
use boardrig_image::flash::{self, Source, Target};
use boardrig_image::{Built, Identity};
use boardrig_recipe::exact_size;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Write an image to a card, and read it back
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boardrig flash golden --to /dev/sdb
  boardrig flash out/golden/golden.img.zst --to card.bin --yes
  boardrig flash golden --board sbc-01")]
pub struct Args {
    /// An image recipe, which is built if need be, or a file: plain, .xz, .zst, .gz, .bz2 or .zip
    image: String,
    /// The card, such as /dev/sdb, or an existing file that stands in for one
    #[arg(long, value_name = "DEVICE_OR_FILE", required_unless_present = "board")]
    to: Option<PathBuf>,
    /// A board of the farm, which is flashed as its `flash:` says
    #[arg(long, value_name = "NAME", conflicts_with_all = ["to", "check", "any_disk"])]
    board: Option<String>,
    /// Wait this long for a board that a run holds
    #[arg(long, value_name = "DURATION", requires = "board")]
    wait: Option<boardrig_recipe::units::Duration>,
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
    let board = args.board.as_ref().map(|name| super::boards::find(&context.project()?, name)).transpose()?;
    // Before the image is built, which can take long.
    if let Some(board) = &board {
        board.flasher()?;
    }
    let (image, identity) = image_file(&args.image, context)?;
    let bmap = args.bmap.as_ref().map(|bmap| context.path(bmap));
    let source = Source::open(&image, bmap.as_deref(), !args.no_bmap, &context.ctx())?;
    if let Some(board) = board {
        return flash_board(&board, &source, identity, &args, context);
    }
    let to = context.path(args.to.as_deref().expect("clap requires it"));
    let target = Target::open(&to, &source, args.any_disk, !args.check)?;
    if !args.check {
        let erased = format!("all data on {} ({}, {})", target.name, target.description, exact_size(target.size));
        confirm(&erased, &args, context)?;
        flash::write(&source, &target, &progress(context))?;
    }
    let start = std::time::Instant::now();
    flash::read_back(&source, &target, &progress(context))?;
    let seconds = start.elapsed().as_secs_f64();
    let mapped = source.mapped();
    let written = if args.check { 0 } else { mapped };
    let text = if args.check {
        format!("{} holds {}: compared {}", target.name, image.display(), exact_size(mapped))
    } else {
        format!("flashed {} to {}: wrote and read back {}", image.display(), target.name, exact_size(mapped))
    };
    context.output(
        || {
            let bmap = source.bmap.as_deref().map(Path::to_string_lossy);
            json!({"exit": 0, "image": image.to_string_lossy(), "to": to.to_string_lossy(), "bmap": bmap,
                  "size": source.size, "written": written, "verified": mapped, "read_back_seconds": seconds})
        },
        || text,
    );
    Ok(0)
}

fn flash_board(
    board: &Access,
    source: &Source,
    identity: Option<Identity>,
    args: &Args,
    context: &Context,
) -> Result<u8> {
    confirm(&format!("the card of board {}", board.name), args, context)?;
    let ctx = progress(context);
    super::boards::single(board, &ctx)?;
    let wait = Some(args.wait.map_or(Duration::ZERO, |wait| wait.0));
    board.occupy(wait, &ctx)?;
    // A board that does not answer has no holder, and may be just the one that needs a new image.
    if let Ok(mut session) = board.connect(&ctx) {
        session.lease("flash", wait, &ctx)?;
    }
    board.flash(source, identity.as_ref(), &ctx)?;
    drop(ctx);
    context.output(
        || {
            let identity = identity.as_ref().map(|image| image.identity);
            json!({"exit": 0, "image": source.path.to_string_lossy(), "board": board.name, "identity": identity})
        },
        || format!("flashed {} to board {}, which is up again", source.path.display(), board.name),
    );
    Ok(0)
}

/// The file, and for a recipe what a board that runs it reports.
fn image_file(written: &str, context: &Context) -> Result<(PathBuf, Option<Identity>)> {
    let path = context.path(Path::new(written));
    if path.is_file() {
        return Ok((path, None));
    }
    let reference = boardrig_recipe::Reference::parse(written);
    let is_recipe = reference.is_ok_and(|reference| reference.file.is_none() && !reference.name.contains(".img"));
    if !is_recipe {
        return Err(Error::usage(format!("there is no file {written}")).help("name an image's file or its recipe"));
    }
    build(written, context).map(|image| (image.file, Some(image.identity)))
}

/// Builds an image recipe, or takes it from the cache.
pub(super) fn build(name: &str, context: &Context) -> Result<Built> {
    let name = name.strip_prefix("image/").unwrap_or(name);
    let folder = super::run::build_target(context, &format!("image/{name}"))?;
    Built::find(&boardrig_recipe::Reference::parse(name)?.name, |output| folder.join(output))
}

fn confirm(what: &str, args: &Args, context: &Context) -> Result<()> {
    if args.yes {
        return Ok(());
    }
    if !std::io::stdin().is_terminal() {
        let message = format!("this would erase {what}, and there is no terminal to ask on");
        return Err(Error::usage(message).help("add `--yes`"));
    }
    diagnostic::say(&format!("This erases {what}. Type `yes` to go on:"));
    // Ctrl-C only cancels a token by now, and a blocked read would not notice.
    let cancel = context.cancel();
    let answer = std::thread::spawn(|| std::io::stdin().lines().next());
    while !answer.is_finished() {
        cancel.sleep(boardrig_core::Cancel::POLL)?;
    }
    match answer.join() {
        Ok(Some(Ok(line))) if line.trim().eq_ignore_ascii_case("yes") => Ok(()),
        _ => Err(Error::usage("not confirmed, so nothing was written")),
    }
}

/// A bar on a terminal, and elsewhere a line for each tenth.
fn progress(context: &Context) -> TaskContext {
    let style = ProgressStyle::with_template("{msg:12} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
    let bar = ProgressBar::no_length()
        .with_style(style.expect("the template is fixed"))
        .with_finish(ProgressFinish::AndClear);
    TaskContext::new(context.cancel(), Log::default(), move |notice| match notice {
        Notice::FirstLatency(_) => {}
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
