//! `boardrig gc`.

use super::{Context, diagnostic};
use boardrig_core::{Log, Notice, Result, TaskContext, text};
use boardrig_engine::run::gc::{self, Limits};
use bytesize::ByteSize;
use serde_json::json;
use std::time::Duration;

/// Remove stored builds that have not been used lately, keeping those that baselines need
#[derive(clap::Args)]
#[command(after_help = "With no limit given, --max-age is 30d.

Examples:
  boardrig gc --max-size 20GiB
  boardrig gc --max-age 14d --downloads --dry-run")]
pub struct Args {
    /// Remove the least recently used builds until the store is at most this large
    #[arg(long, value_name = "SIZE")]
    max_size: Option<ByteSize>,
    /// Remove what has not been used for this long
    #[arg(long, visible_alias = "older-than", value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_age: Option<Duration>,
    /// Apply the same limits to the downloads and environments that all your projects share
    #[arg(long)]
    downloads: bool,
    /// Only say what would go
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let max_age = args.max_age.or(args.max_size.is_none().then_some(Duration::from_hours(30 * 24)));
    let limits = Limits { max_size: args.max_size.map(|size| size.0), max_age, dry_run: args.dry_run };
    let root = context.root()?;
    let ctx = TaskContext::new(context.cancel(), Log::default(), |notice| match notice {
        Notice::Status(waiting) => diagnostic::say(&waiting),
        Notice::Warning(warning) => diagnostic::say(&diagnostic::warning(&warning)),
        Notice::Info(_) | Notice::Transfer { .. } => {}
    });
    let store = gc::store(&root, &limits, &ctx)?;
    let cache = args.downloads.then(|| gc::user_cache(&root, &limits, &ctx)).transpose()?;
    let verb = if args.dry_run { "Would remove" } else { "Removed" };
    let line = |swept: &gc::Swept, noun: &str, place: &str, why: &str| {
        let (removed, freed, left) =
            (text::count(swept.removed, noun), ByteSize(swept.freed_bytes), ByteSize(swept.kept_bytes));
        format!(
            "{verb} {removed} ({freed}) from {place}. {left} stay, with {} {why}.\n",
            text::count(swept.protected, noun)
        )
    };
    let text = || {
        let shared = cache.iter().map(|cache| line(cache, "item", "the download cache", "pinned here or in use"));
        std::iter::once(line(&store, "build", "the store", "kept for baselines")).chain(shared).collect()
    };
    context.output(|| json!({"dry_run": args.dry_run, "store": store, "downloads": cache}), text);
    Ok(0)
}
