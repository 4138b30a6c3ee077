//! Tools that come from Debian's archive without being installed: source packages, and backports.

use crate::support::{kept_dir, sh};
use sha2::{Digest, Sha256};
use std::fs;
use std::path::PathBuf;

/// Defines `use_archive LINE...`, which takes lines for a `sources.list` with `$archive` and `$release` in them, and
/// `apt_get`, which works on those and leaves this machine's own lists alone.
const APT: &str = r#"
release=$(. /etc/os-release; echo "$VERSION_CODENAME")
archive=$(apt-get update --print-uris | sed -n "s|^'\([^']*\)/dists/$release/InRelease'.*|\1|p" | head -n 1)
apt_get() {
    apt-get -qq -o Dir::Etc::SourceList="$PWD/apt/sources.list" -o Dir::Etc::SourceParts=- -o APT::Sandbox::User=root \
        -o Dir::State::Lists="$PWD/apt/lists" -o Dir::Cache="$PWD/apt" -o Debug::NoLocking=1 "$@"
}
use_archive() {
    mkdir -p apt/lists/partial apt/archives/partial
    printf '%s\n' "$@" >apt/sources.list
    apt_get update
}
"#;

/// The folder in which a script has run that may use [`APT`]. It runs once, and the folder is kept.
pub fn prepared(name: &str, script: &str) -> PathBuf {
    let digest = hex::encode(Sha256::digest(script));
    let folder = kept_dir().join(format!("{name}-{digest:.8}"));
    let turn = fs::File::create(folder.with_added_extension("lock")).unwrap();
    turn.lock().unwrap();
    if !folder.join("whole").exists() {
        let _ = fs::remove_dir_all(&folder);
        sh(&folder, &format!("{APT}{script}\nrm -rf apt; touch whole"));
    }
    folder
}
