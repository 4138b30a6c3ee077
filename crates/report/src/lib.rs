//! Reports, rendered from stored results alone, so that any run can be rendered again at any time.
//!
//! `view` reads a run from the `Database` and decides what is said, as plain data. `chart` draws that data as SVG, and
//! `template` lays it out with the files in `reports/files` or with a user's own. `render` writes the results under
//! `out/reports/RUN` and moves the `latest` link. `alert` says the same verdict as a message for a webhook.
//! `scores` and `standings` let the terminal show the same scores and ranks.
//!
//! `profile` and `tuning` are the pages of two commands whose results are not stored.

mod alert;
mod chart;
pub mod latest;
pub mod profile;
pub mod scores;
mod template;
pub mod tuning;
mod view;

pub use alert::alert;
pub use view::{Standing, standings};

use boardrig_core::{Context, Result, fs};
use boardrig_recipe::{Kind, Project, Recipe, Reference, Report, ReportFormat, Typed, file_name};
use boardrig_results::{Database, Run, archive, csv_export};
use indexmap::IndexSet;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Finds what is wrong with a report's templates without rendering them.
pub fn check(recipe: &Recipe) -> Result<()> {
    let templates = Report::of(recipe).into_iter().flat_map(|report| &report.templates);
    templates.into_iter().try_for_each(|(name, path)| template::own(name, path, None).map(drop))
}

/// Writes a run's reports, and returns their paths from the project's root, an HTML report first.
/// Whatever the recipes ask for, and even if a user's template fails, there is one.
pub fn render(project: &Project, db: &Database, run: &Run, reports: &[&Recipe]) -> Result<Vec<PathBuf>> {
    let default = if reports.is_empty() { project.get(Kind::Report, "default") } else { None };
    let mut chosen: BTreeMap<&str, Report> = BTreeMap::new();
    for recipe in reports.iter().copied().chain(default) {
        let stem = if recipe.name.as_str() == "default" { "report" } else { recipe.name.as_str() };
        chosen.extend(Report::of(recipe).map(|report| (stem, Report::clone(report))));
    }
    if !chosen.values().any(|report| report.formats.contains(&ReportFormat::Html)) {
        chosen.entry("report").or_default().formats.push(ReportFormat::Html);
    }
    let relative = Path::new("out/reports").join(&run.id);
    let folder = project.root.join(&relative);
    fs::create_dir(&folder)?;
    let _lock = fs::lock(&project.state_dir().join("reports.lock"), "another report", &Default::default())?;
    // One report's failure stops neither the others nor the link.
    let written: Vec<_> = chosen.iter().map(|(stem, report)| write_report(db, run, report, &folder, stem)).collect();
    // A resumed run need not be the newest, and has withdrawn the link.
    if db.run(None)?.id == run.id || run.exit.is_none() && latest::is_withdrawn(&project.root) {
        latest::point_to(&project.root, &run.id);
    }
    let mut names = IndexSet::<String>::from_iter(written.into_iter().collect::<Result<Vec<_>>>()?.concat());
    names.sort_by_key(|name| !name.ends_with(".html"));
    Ok(names.iter().map(|name| relative.join(name)).collect())
}

/// Writes one report in each of its formats, and returns the names of the files, apart from the charts.
fn write_report(db: &Database, run: &Run, report: &Report, folder: &Path, stem: &str) -> Result<Vec<String>> {
    let page = view::Page::new(db, run, report)?;
    let context = minijinja::value::Serde(&page).into();
    let runs = std::slice::from_ref(run);
    let mut names = Vec::new();
    for format in &report.formats {
        let mut export = Vec::new();
        let (extension, content) = match format {
            ReportFormat::Html => ("html", template::built_in("report.html", &context)?.into_bytes()),
            ReportFormat::Markdown => ("md", template::built_in("report.md", &context)?.into_bytes()),
            ReportFormat::Junit => ("junit.xml", template::built_in("junit.xml", &context)?.into_bytes()),
            ReportFormat::Csv => ("csv", csv_export::export(db, runs, b',', &mut export).and(Ok(export))?),
            ReportFormat::Json => ("json", archive::export(db, runs, &mut export).and(Ok(export))?),
            ReportFormat::Svg => {
                let charts = folder.join(format!("{stem}-charts"));
                write_charts(&charts, &page).context(|| format!("cannot write {}", charts.display()))?;
                continue;
            }
        };
        let name = format!("{stem}.{extension}");
        fs::write_atomic(&folder.join(&name), content)?;
        names.push(name);
    }
    for (name, path) in &report.templates {
        fs::write_atomic(&folder.join(name), template::own(name, path, Some(&context))?)?;
        names.push(name.clone());
    }
    Ok(names)
}

/// Writes a command's page about these cells, in place of the last one about them.
fn write_page(root: &Path, command: &str, cells: &[&str], context: &serde_json::Value) -> Result<PathBuf> {
    let name = Vec::from_iter(IndexSet::<String>::from_iter(cells.iter().copied().flat_map(words))).join("-");
    let name = name.replace(|c: char| !c.is_alphanumeric() && !"-_.+".contains(c), "_");
    let relative = Path::new("out/reports").join(command).join(file_name(name) + ".html");
    let page = template::built_in(&format!("{command}.html"), &minijinja::value::Serde(context).into())?;
    fs::write_atomic(&root.join(&relative), page)?;
    Ok(relative)
}

/// A cell's benchmark, and the values of its axes.
fn words(cell: &str) -> Vec<String> {
    let cell = Reference::parse(cell).into_iter();
    cell.flat_map(|Reference { name, axes, .. }| [name].into_iter().chain(axes.into_values())).collect()
}

/// There may be hundreds, so they are not each synced to the disk.
fn write_charts(folder: &Path, page: &view::Page) -> std::io::Result<()> {
    fs::remove(folder)?;
    std::fs::create_dir(folder)?;
    page.charts().try_for_each(|chart| std::fs::write(folder.join(&chart.file), &chart.svg))
}
