//! `boardrig init`: writes the starter project in `starter/`, and the CI files of `ci`.
//!
//! A file that exists is kept, except that `.gitignore` gets the rules that it lacks.

use super::{Context, ci};
use boardrig_core::{Context as _, Error, Result, fs, text};
use serde_json::json;
use std::path::{Path, PathBuf};

const SETTINGS: &str = "boardrig.yaml";
const STARTER: [(&str, &str); 5] = [
    (SETTINGS, include_str!("starter/boardrig.yaml")),
    ("recipes/example.yaml", include_str!("starter/example.yaml")),
    ("recipes/files/greeting.txt", "hello, board\n"),
    ("boards/farm.yaml", include_str!("starter/farm.yaml")),
    ("pipelines/nightly.yaml", include_str!("starter/nightly.yaml")),
];
const IGNORED: [&str; 2] = ["/out/", "/.boardrig/"];

/// Create a project with working examples, without overwriting any file
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  boardrig init lab\n  boardrig init --ci github")]
pub struct Args {
    /// The project's folder, which is created if it is missing
    #[arg(default_value = ".", value_name = "DIR")]
    folder: PathBuf,
    /// Also write CI jobs that run the pipeline `nightly` every night and on pull requests; works in an existing
    /// project too
    #[arg(long, value_name = "PROVIDER", value_delimiter = ',')]
    ci: Vec<ci::Provider>,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let root = context.path(&args.folder);
    let is_new = !root.join(SETTINGS).exists();
    if !is_new && args.ci.is_empty() {
        return Err(Error::usage(format!("{} is a project already", root.display())).help("name another folder"));
    }
    let mut files = if is_new { STARTER.to_vec() } else { Vec::new() };
    files.extend(args.ci.into_iter().flat_map(ci::files));
    let (kept, mut new): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|(path, _)| root.join(path).symlink_metadata().is_ok());
    let gitignore = completed_gitignore(&root.join(".gitignore"))?;
    if let Some(rules) = &gitignore {
        new.push((".gitignore", rules));
    }
    for (path, content) in &new {
        fs::write_atomic(&root.join(path), content)?;
    }
    let written: Vec<&str> = new.iter().map(|(path, _)| *path).collect();
    let kept: Vec<&str> = kept.iter().map(|(path, _)| *path).collect();
    let mut text: String = written.iter().map(|path| format!("wrote {path}\n")).collect();
    text.extend(kept.iter().map(|path| format!("kept your {path}\n")));
    if is_new {
        text += "\nNext:\n";
        if root.as_os_str() != "." {
            text += &format!("  cd {}\n", text::shell_word(&root.to_string_lossy()));
        }
        text += "  boardrig run               # the example in recipes/\n";
        text += "  boardrig run quickstart    # two real models on two runtimes\n";
    }
    context.output(|| json!({"project": root.to_string_lossy(), "written": written, "kept": kept}), || text);
    Ok(0)
}

/// The file's text with boardrig's rules added, or `None` if it has them all.
fn completed_gitignore(path: &Path) -> Result<Option<String>> {
    let rules = match std::fs::read_to_string(path) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => String::new(),
        read => read.context(|| format!("cannot read {}", path.display()))?,
    };
    let missing: Vec<&str> = IGNORED.into_iter().filter(|rule| rules.lines().all(|line| line != *rule)).collect();
    if missing.is_empty() {
        return Ok(None);
    }
    let ending = if rules.is_empty() || rules.ends_with('\n') { "" } else { "\n" };
    Ok(Some(format!("{rules}{ending}{}\n", missing.join("\n"))))
}
