//! `boardrig init`.

use super::{Context, ci};
use boardrig_core::{Context as _, Error, Result, fs, text};
use serde_json::json;
use std::path::PathBuf;

const SETTINGS: &str = "boardrig.yaml";
const STARTER: [(&str, &str); 5] = [
    (SETTINGS, include_str!("starter/boardrig.yaml")),
    ("recipes/example.yaml", include_str!("starter/example.yaml")),
    ("recipes/files/greeting.txt", "hello, board\n"),
    ("boards/farm.yaml", include_str!("starter/farm.yaml")),
    ("pipelines/nightly.yaml", include_str!("starter/nightly.yaml")),
];
const IGNORED: [&str; 2] = ["/out/", "/.boardrig/"];

/// Start a project that runs as it is
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  boardrig init lab\n  boardrig init --ci github")]
pub struct Args {
    /// Its folder, made if need be
    #[arg(default_value = ".", value_name = "DIR")]
    folder: PathBuf,
    /// Also write a file that runs the pipeline `nightly` every night; works in an existing project too
    #[arg(long, value_name = "PROVIDER", value_delimiter = ',')]
    ci: Vec<ci::Provider>,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let root = context.path(&args.folder);
    let is_new = !root.join(SETTINGS).exists();
    if !is_new && args.ci.is_empty() {
        return Err(Error::usage(format!("{} is a project already", root.display())).help("name another folder"));
    }
    let starter = STARTER.into_iter().filter(|_| is_new);
    let files = starter.chain(args.ci.iter().copied().map(ci::file)).map(|(path, text)| (path, text.to_owned()));
    let (kept, mut written): (Vec<_>, Vec<_>) = files.partition(|(path, _)| root.join(path).symlink_metadata().is_ok());
    let ignore_file = root.join(".gitignore");
    let ignored = match std::fs::read_to_string(&ignore_file) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => String::new(),
        read => read.context(|| format!("cannot read {}", ignore_file.display()))?,
    };
    let missing: String = IGNORED
        .iter()
        .filter(|rule| ignored.lines().all(|line| line != **rule))
        .map(|rule| format!("{rule}\n"))
        .collect();
    if !missing.is_empty() {
        let ending = if ignored.is_empty() || ignored.ends_with('\n') { "" } else { "\n" };
        written.push((".gitignore", format!("{ignored}{ending}{missing}")));
    }
    for (path, text) in &written {
        fs::write_atomic(&root.join(path), text)?;
    }
    let names = |files: &[(&'static str, String)]| files.iter().map(|(path, _)| *path).collect::<Vec<_>>();
    let text = || {
        let mut text: String = names(&written).iter().map(|path| format!("wrote {path}\n")).collect();
        text.extend(names(&kept).iter().map(|path| format!("kept your {path}\n")));
        let enter = if root.as_os_str() == "." {
            String::new()
        } else {
            format!("  cd {}\n", text::shell_word(&root.to_string_lossy()))
        };
        text.extend(is_new.then(|| format!("\nNext:\n{enter}  boardrig run               # the example in recipes/\n  boardrig run quickstart    # two real models on two runtimes\n")));
        text
    };
    context.output(|| json!({"project": root, "written": names(&written), "kept": names(&kept)}), text);
    Ok(0)
}
