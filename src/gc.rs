//! `boardrig gc`: gives the limits to the engine's garbage collection, and says what it removed and kept.

use super::{Context, diagnostic};
use crate::bench::Workspace;
use boardrig_core::{Log, Notice, Result, TaskContext, text};
use boardrig_engine::gc::{self, Limits};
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
    /// Apply the same limits to the downloads and environments that all your projects share, except for downloads that
    /// this project's lock pins
    #[arg(long)]
    downloads: bool,
    /// Print what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let has_limit = args.max_age.is_some() || args.max_size.is_some();
    let max_age = if has_limit { args.max_age } else { Some(Duration::from_hours(30 * 24)) };
    let limits = Limits { max_size: args.max_size.map(|size| size.0), max_age, dry_run: args.dry_run };
    let bench = Workspace::locate(context).ok().map(|bench| bench.root).filter(|root| root.exists());
    let root = context.root().or_else(|error| bench.clone().ok_or(error))?;
    let ctx = TaskContext::new(context.cancel(), Log::default(), |notice| match notice {
        Notice::Status(waiting) => diagnostic::say(&waiting),
        Notice::Warning(warning) => diagnostic::say(&diagnostic::warning(&warning)),
        Notice::Info(_) | Notice::Transfer { .. } | Notice::FirstLatency(_) => {}
    });
    let store = gc::store(&root, &limits, &ctx)?;
    let of_bench = bench.filter(|bench| *bench != root).map(|bench| gc::store(&bench, &limits, &ctx)).transpose()?;
    let cache = if args.downloads { Some(gc::user_cache(&root, &limits, &ctx)?) } else { None };
    let verb = if args.dry_run { "Would remove" } else { "Removed" };
    let mut text = summary(verb, &store, "build", "the store", "kept for baselines");
    if let Some(swept) = &of_bench {
        text += &summary(verb, swept, "build", "the store of `bench`", "kept for baselines");
    }
    if let Some(cache) = &cache {
        text += &summary(verb, cache, "item", "the download cache", "pinned here or in use");
    }
    context.output(|| json!({"dry_run": args.dry_run, "store": store, "bench": of_bench, "downloads": cache}), || text);
    Ok(0)
}

fn summary(verb: &str, swept: &gc::Swept, noun: &str, place: &str, why_protected: &str) -> String {
    let removed = format!("{} ({})", text::count(swept.removed, noun), ByteSize(swept.freed_bytes));
    let protected = text::count(swept.protected, noun);
    format!("{verb} {removed} from {place}. {} stay, with {protected} {why_protected}.\n", ByteSize(swept.kept_bytes))
}
