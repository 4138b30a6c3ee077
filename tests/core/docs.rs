//! The manual's links lead somewhere.

use std::path::Path;

#[test]
fn every_link_has_its_page_and_heading_and_every_page_is_linked() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let in_docs = walkdir::WalkDir::new(root.join("docs")).into_iter().map(|entry| entry.unwrap().into_path());
    let mut pages: Vec<_> =
        in_docs.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect();
    let mut unlinked = pages.clone();
    pages.push(root.join("README.md"));
    let link = regex::Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let anchor = |heading: &str| {
        heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for page in &pages {
        for found in link.captures_iter(&std::fs::read_to_string(page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has = |wanted: regex::Match| {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines()
                    .filter_map(|line| line.strip_prefix('#')?.split_once(' '))
                    .any(|(_, heading)| anchor(heading) == wanted.as_str())
            };
            if !target.exists() || !found.get(2).is_none_or(has) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            unlinked.retain(|other| other.canonicalize().ok() != target.canonicalize().ok());
        }
    }
    assert!(broken.is_empty() && unlinked.is_empty(), "{broken:#?} {unlinked:#?}");
}
