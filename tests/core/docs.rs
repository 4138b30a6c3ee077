//! The manual's links lead somewhere, its reference is up to date, and it stays short.

use crate::support::{BINARY, Rig};
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const MAX_WORDS: usize = 27_000;

/// The README, and every page of `docs`.
fn pages() -> Vec<PathBuf> {
    let in_docs =
        walkdir::WalkDir::new(Path::new(ROOT).join("docs")).into_iter().map(|entry| entry.unwrap().into_path());
    let pages = in_docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.chain([Path::new(ROOT).join("README.md")]).collect()
}

fn read(page: &Path) -> String {
    std::fs::read_to_string(page).unwrap()
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    read(page).lines().filter_map(|line| line.strip_prefix('#')?.split_once(' ')).any(|(_, heading)| {
        let words = heading.to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "") == anchor
    })
}

#[test]
fn every_link_has_its_page_and_heading_and_every_page_is_linked() {
    let mut unlinked = pages();
    unlinked.retain(|page| !page.ends_with("README.md"));
    let link = regex::Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let mut broken = Vec::new();
    for page in pages().iter().chain([&Path::new(ROOT).join("CHANGELOG.md")]) {
        for found in link.captures_iter(&read(page)) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            if !target.exists() || !found.get(2).is_none_or(|anchor| has_heading(&target, anchor.as_str())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            unlinked.retain(|other| other.canonicalize().ok() != target.canonicalize().ok());
        }
    }
    assert!(broken.is_empty() && unlinked.is_empty(), "{broken:#?} {unlinked:#?}");
}

#[test]
fn the_reference_is_what_the_binary_says() {
    let rig = Rig::empty();
    rig.sh(&format!("'{ROOT}/tools/reference.py' '{BINARY}' ."));
    for name in ["cli.md", "keys.md", "catalog.md"] {
        let is_current = rig.read(name) == read(&Path::new(ROOT).join("docs/reference").join(name));
        assert!(is_current, "{name} is out of date: run `tools/reference.py target/debug/boardrig`");
    }
}

#[test]
fn the_written_manual_stays_short() {
    let written = pages().into_iter().filter(|page| !page.parent().unwrap().ends_with("reference"));
    let words: usize = written.map(|page| read(&page).split_whitespace().count()).sum();
    assert!(
        (1..=MAX_WORDS).contains(&words),
        "it has {words} words: what concerns one key belongs in that key's comment"
    );
}
