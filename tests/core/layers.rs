//! The code follows the table in `docs/architecture.md`.

use std::path::Path;

#[test]
fn a_module_uses_only_those_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let layers: Vec<&str> = page.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    let rank = |module: &str| {
        layers.iter().position(|layer| *layer == module).unwrap_or_else(|| panic!("{module} is not in the table"))
    };
    let uses = regex::Regex::new(r"crate::(\w+)").unwrap();
    let mut upward = Vec::new();
    for file in walkdir::WalkDir::new(root.join("src")).min_depth(2).into_iter().map(Result::unwrap) {
        let path = file.path().strip_prefix(root.join("src")).unwrap();
        if path.extension().is_some_and(|extension| extension == "rs") {
            let own = rank(path.iter().next().unwrap().to_str().unwrap());
            let code = std::fs::read_to_string(file.path()).unwrap();
            let above = uses.captures_iter(&code).filter(|used| rank(&used[1]) > own);
            upward.extend(above.map(|used| format!("{} uses {}", path.display(), &used[1])));
        }
    }
    assert!(layers.len() > 10 && upward.is_empty(), "{upward:#?}");
}
