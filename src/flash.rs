//! `boardrig flash`: writes an image to a card on this machine, or to a board of the farm.
//!
//! This file finds or builds the image, asks before erasing, and shows progress. The `image` crate checks the target, writes
//! and reads back; the `board` crate does so for `--board`.

use super::flash_card::{CardArgs, describe};
use super::{Context, diagnostic};
use boardrig_board::Access;
use boardrig_core::{Error, Log, Notice, Result, TaskContext};
use boardrig_image::Built;
use boardrig_image::flash::card::{Card, CardSettings, Destination};
use boardrig_image::flash::{self, Checked, Source, Target};
use boardrig_recipe::exact_size;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

const CHECK_HELP: &str = "a card that has booted differs; one with its own hostname, keys or files needs those options";

/// Write an image to a card, and read it back
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boardrig flash golden --to /dev/sdb
  boardrig flash out/golden/golden.img.zst --to card.bin --yes
  boardrig flash golden --to /dev/sdb --hostname sbc-07 --host-keys --ssh-key lab=lab.pub
  boardrig flash golden --to /dev/sdb --cards cards.csv --card 07
  boardrig flash golden --board sbc-01")]
pub struct Args {
    /// An image recipe, which is built if need be, or a file: plain, gzip, xz, zstd, bzip2, Android sparse, or a tar or
    /// zip archive with one image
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
    /// Write nothing: only compare the card with the image. Repeat the options that the card was flashed with
    #[arg(long)]
    check: bool,
    /// Allow a fixed disk, or a USB disk of more than 260 GB
    #[arg(long)]
    any_disk: bool,
    /// Use this block map, even if another tool made it. Other tools' maps skip zeros that a used card needs
    #[arg(long, value_name = "FILE")]
    bmap: Option<PathBuf>,
    /// Write every byte of the image
    #[arg(long, conflicts_with = "bmap")]
    no_bmap: bool,
    /// Ignore the checksum files beside the image, such as NAME.sha256 and SHA256SUMS
    #[arg(long)]
    no_checksum: bool,
    #[command(flatten)]
    card: CardArgs,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let board = args.board.as_ref().map(|name| super::boards::find(&context.project()?, name)).transpose()?;
    // Before the image is built, which can take long.
    let mut settings = args.card.settings(context)?;
    if let Some(board) = &board {
        settings.add_from_recipe(board.flasher()?)?;
    }
    let image = Image::open(&args, context)?;
    match board {
        Some(board) => flash_board(&board, image, &settings, &args, context),
        None => flash_card(image, &settings, &args, context),
    }
}

/// The image that the command line names, checked and open.
struct Image {
    source: Source,
    /// For a recipe.
    built: Option<Built>,
    checksums: Vec<Checked>,
}

impl Image {
    fn open(args: &Args, context: &Context) -> Result<Image> {
        let written = &args.image;
        let mut path = context.path(Path::new(written));
        let mut built = None;
        let mut checksums = Vec::new();
        if !path.is_file() {
            let reference = boardrig_recipe::Reference::parse(written);
            if !reference.is_ok_and(|reference| reference.file.is_none() && !reference.name.contains(".img")) {
                let error = Error::usage(format!("there is no file {written}"));
                return Err(error.help("name an image's file or its recipe"));
            }
            path = built.insert(build(written, context)?).file.clone();
        } else if !args.no_checksum {
            checksums = flash::verify_checksums(&path, &progress(context))?;
        }
        let bmap = args.bmap.as_ref().map(|bmap| context.path(bmap));
        let mut source = Source::open(&path, bmap.as_deref(), !args.no_bmap, &progress(context))?;
        source.identity = built.as_ref().map(|built| built.identity.clone());
        source.sha256 = built.as_ref().map(|built| built.sha256).or(checksums.iter().find_map(Checked::file_sha256));
        Ok(Image { source, built, checksums })
    }

    /// What the file was checked against, as lines of text.
    fn checked(&self, args: &Args) -> String {
        if self.built.is_some() {
            return String::new();
        } else if args.no_checksum {
            return "no checksum was checked\n".to_owned();
        } else if self.checksums.is_empty() {
            return "no checksum for the image lies beside it\n".to_owned();
        }
        let lines = self.checksums.iter().map(|checked| {
            let what = if checked.unpacked { "the unpacked image" } else { "the image" };
            format!("{what} matches its {} in {}\n", checked.algorithm, checked.file)
        });
        lines.collect()
    }
}

fn flash_card(mut image: Image, settings: &CardSettings, args: &Args, context: &Context) -> Result<u8> {
    let to = context.path(args.to.as_deref().expect("clap requires it"));
    let target = Target::open(&to, &image.source, args.any_disk, !args.check)?;
    let card = if args.check {
        Card::expect(&mut image.source, settings, &target, &progress(context))?
    } else {
        Card::prepare(&mut image.source, settings, target.destination.clone(), &progress(context))?
    };
    let source = &image.source;
    let mut done = Ok(());
    if !args.check {
        let erased = format!("all data on {} ({}, {})", target.name, target.description, exact_size(target.size));
        confirm(&erased, args, context)?;
        done = flash::write(source, &target, &progress(context));
    }
    let start = std::time::Instant::now();
    done = done.and_then(|()| flash::read_back(source, &target, &progress(context)));
    let seconds = start.elapsed().as_secs_f64();
    if args.check {
        done.map_err(|error| error.help(CHECK_HELP))?;
    } else {
        card.log(done)?;
    }
    let mapped = source.mapped();
    let file = source.path.display();
    let (written, summary) = if args.check {
        (0, format!("{} holds {file}: compared {}", target.name, exact_size(mapped)))
    } else {
        (mapped, format!("flashed {file} to {}: wrote and read back {}", target.name, exact_size(mapped)))
    };
    context.output(
        || {
            let bmap = source.bmap.as_deref().map(Path::to_string_lossy);
            json!({"exit": 0, "image": file.to_string(), "to": to.to_string_lossy(), "bmap": bmap,
                  "size": source.size, "written": written, "verified": mapped, "read_back_seconds": seconds,
                  "checksums": image.checksums, "given": card.given, "log": card.log_path().map(Path::to_string_lossy)})
        },
        || format!("{}{summary}\n{}", image.checked(args), describe(&card)),
    );
    Ok(0)
}

fn flash_board(
    board: &Access,
    mut image: Image,
    settings: &CardSettings,
    args: &Args,
    context: &Context,
) -> Result<u8> {
    let to = Destination { board: Some(board.name.clone()), ..Destination::default() };
    let card = Card::prepare(&mut image.source, settings, to, &progress(context))?;
    confirm(&format!("the card of board {}", board.name), args, context)?;
    let ctx = progress(context);
    super::boards::single(board, &ctx)?;
    let wait = Some(args.wait.map_or(Duration::ZERO, |wait| wait.0));
    board.occupy(wait, &ctx)?;
    // A board that does not answer has no holder, and may be just the one that needs a new image.
    if let Ok(mut session) = board.connect(&ctx) {
        session.lease("flash", wait, &ctx)?;
    }
    let identity = image.built.as_ref().map(|built| &built.identity);
    let done = board.flash(&image.source, identity, &ctx);
    drop(ctx);
    card.log(done)?;
    let file = image.source.path.display();
    let summary = format!("flashed {file} to board {}, which is up again", board.name);
    context.output(
        || {
            json!({"exit": 0, "image": file.to_string(), "board": board.name,
                  "identity": identity.map(|image| image.identity),
                  "checksums": image.checksums, "given": card.given, "log": card.log_path().map(Path::to_string_lossy)})
        },
        || format!("{}{summary}\n{}", image.checked(args), describe(&card)),
    );
    Ok(0)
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
pub(super) fn progress(context: &Context) -> TaskContext {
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
