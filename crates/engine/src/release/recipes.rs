//! The recipes that an archive holds: each needed document word for word, in a file of the same name, and no other.

use crate::plan::Plan;
use boardrig_recipe::{Kind, Project, Recipe};
use std::collections::BTreeMap;

/// Those that have a say in the plan's tasks, and those that they extend. Pipelines only chose the targets.
pub fn needed<'p>(project: &'p Project, plan: &Plan<'p>) -> Vec<&'p Recipe> {
    let mut found = BTreeMap::new();
    let mut open = plan.recipes.clone();
    while let Some(recipe) = open.pop() {
        if matches!(recipe.kind, Kind::Pipeline | Kind::Report) || found.insert(recipe.id(), recipe).is_some() {
            continue;
        }
        let parent = recipe.node.get("extends").and_then(|name| name.text()?.rsplit('/').next());
        open.extend(parent.and_then(|name| project.get(recipe.kind, name)));
    }
    found.into_values().collect()
}

/// The path and text of each file that has some of these recipes.
pub fn files(recipes: &[&Recipe]) -> Vec<(String, String)> {
    let mut by_file: BTreeMap<&str, Vec<&Recipe>> = BTreeMap::new();
    for recipe in recipes.iter().filter(|recipe| recipe.is_own()) {
        by_file.entry(&recipe.name.span.file.name).or_default().push(recipe);
    }
    let mut files = Vec::new();
    for (name, recipes) in by_file {
        let offsets = Vec::from_iter(recipes.iter().map(|recipe| recipe.name.span.range.start));
        files.push((name.to_owned(), documents_at(&recipes[0].name.span.file.text, &offsets)));
    }
    files
}

/// The documents of a YAML text that hold one of these offsets.
fn documents_at(text: &str, offsets: &[usize]) -> String {
    let mut bounds = vec![0];
    let mut at = 0;
    for line in text.split_inclusive('\n') {
        // Such a line starts a document wherever it stands.
        if line.strip_prefix("---").is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '\r', '\n'])) {
            bounds.push(at);
        }
        at += line.len();
    }
    bounds.push(text.len());
    let documents = bounds.array_windows().map(|[start, end]| *start..*end);
    documents.filter(|range| offsets.iter().any(|offset| range.contains(offset))).map(|range| &text[range]).collect()
}
