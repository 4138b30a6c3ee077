//! Reports, rendered from stored results alone: `view` decides what is said, `chart` draws, and templates lay it out.

mod alert;
mod chart;
pub mod latest;
mod template;
mod view;

pub use alert::alert;

use boardrig_core::{Context, Result, fs};
use boardrig_recipe::{Kind, Project, Recipe, Report, ReportFormat, Typed};
use boardrig_results::{Database, Run, archive, csv_export};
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
    let default = project.get(Kind::Report, "default").filter(|_| reports.is_empty());
    let mut chosen: BTreeMap<&str, Report> = BTreeMap::new();
    for recipe in reports.iter().copied().chain(default) {
        let stem = if recipe.name.as_str() == "default" { "report" } else { recipe.name.as_str() };
        chosen.extend(Report::of(recipe).map(|report| (stem, Report::clone(report))));
    }
    if !chosen.values().any(|report| report.formats.contains(&ReportFormat::Html)) {
        chosen.entry("report").or_default().formats.push(ReportFormat::Html);
    }
    let folder = Path::new("out/reports").join(&run.id);
    let mut output = Output { folder: project.root.join(&folder), names: Vec::new() };
    fs::create_dir(&output.folder)?;
    let _turn = fs::lock(&project.state_dir().join("reports.lock"), "another report", &Default::default())?;
    let outcomes: Vec<Result<()>> = chosen.iter().map(|(stem, report)| output.report(db, run, stem, report)).collect();
    // A resumed run need not be the newest, and has withdrawn the link.
    if db.run(None)?.id == run.id || run.exit.is_none() && latest::is_withdrawn(&project.root) {
        latest::point_to(&project.root, &run.id);
    }
    outcomes.into_iter().collect::<Result<()>>()?;
    output.names.sort_by_key(|name| !name.ends_with(".html"));
    Ok(output.names.iter().map(|name| folder.join(name)).collect())
}

struct Output {
    folder: PathBuf,
    names: Vec<String>,
}

impl Output {
    fn report(&mut self, db: &Database, run: &Run, stem: &str, report: &Report) -> Result<()> {
        let page = view::Page::new(db, run, report)?;
        let context = minijinja::value::Serde(&page).into();
        let runs = std::slice::from_ref(run);
        for format in &report.formats {
            let mut content = Vec::new();
            let mut built_in = |name| template::built_in(name, &context).map(|text| content = text.into_bytes());
            let extension = match format {
                ReportFormat::Html => built_in("report.html").map(|()| "html"),
                ReportFormat::Markdown => built_in("report.md").map(|()| "md"),
                ReportFormat::Junit => built_in("junit.xml").map(|()| "junit.xml"),
                ReportFormat::Csv => csv_export::export(db, runs, b',', &mut content).map(|()| "csv"),
                ReportFormat::Json => archive::export(db, runs, &mut content).map(|()| "json"),
                ReportFormat::Svg => {
                    self.charts(format!("{stem}-charts"), &page)?;
                    continue;
                }
            }?;
            self.write(format!("{stem}.{extension}"), content)?;
        }
        for (name, path) in &report.templates {
            self.write(name.clone(), template::own(name, path, Some(&context))?.into_bytes())?;
        }
        Ok(())
    }

    fn write(&mut self, name: String, content: Vec<u8>) -> Result<()> {
        fs::write_atomic(&self.folder.join(&name), content)?;
        self.names.extend((!self.names.contains(&name)).then_some(name));
        Ok(())
    }

    /// There may be hundreds, so they are not each synced to the disk.
    fn charts(&self, name: String, page: &view::Page) -> Result<()> {
        let folder = self.folder.join(name);
        let write = || {
            fs::remove(&folder)?;
            std::fs::create_dir(&folder)?;
            page.charts().try_for_each(|chart| std::fs::write(folder.join(&chart.file), &chart.svg))
        };
        write().context(|| format!("cannot write {}", folder.display()))
    }
}
