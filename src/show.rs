//! `boardrig show`: a recipe as boardrig sees it, or the list of recipes.
//!
//! A recipe that has scripts is planned, so that each cell's script is shown with its templates rendered.

use super::Context;
use super::context::table;
use boardrig_core::{Context as _, Result};
use boardrig_engine::plan::{Plan, Planner, Task, Work};
use boardrig_recipe::{Image, Kind, Project, Recipe, Reference, Typed};
use serde_json::{Value, json};

/// Print a recipe with `extends` resolved and each cell's script rendered, or list all recipes
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  boardrig show\n  boardrig show backend/ncnn\n  boardrig show 'upper[lang=en]'")]
pub struct Args {
    /// [KIND/]NAME[[axis=value,…]], of the project or the catalog
    recipe: Option<String>,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let project = context.project()?;
    let Some(written) = args.recipe else {
        list(&project, context);
        return Ok(0);
    };
    let reference = Reference::parse(&written)?;
    let kinds = reference.kind.as_ref().map_or(Kind::ALL, std::slice::from_ref);
    let recipe = match project.find(&reference.name, kinds, None) {
        Err(error) if reference.kind.is_none() => project.get(Kind::Pipeline, &reference.name).ok_or(error)?,
        found => found?,
    };
    let mut planner = Planner::new(&project, &[]);
    let has_scripts = matches!(recipe.kind, Kind::Step | Kind::KernelModule | Kind::Benchmark);
    let is_image_matrix = Image::of(recipe).is_some_and(|image| image.rendered.is_some());
    if has_scripts || is_image_matrix || !reference.axes.is_empty() {
        planner.targets(&[boardrig_recipe::task_id(recipe.kind, &recipe.name, &reference.axes)]);
    }
    let plan = context.plan(planner, Vec::new())?;
    let cells =
        plan.tasks.iter().filter(|task| task.is_target).map(|task| cell(&plan, task)).collect::<Result<Vec<_>>>()?;
    let mut text = format!("# {}\n{}", recipe.name.span, yaml(&recipe.node)?);
    for cell in &cells {
        text += &format!("---\n{}", yaml(cell)?);
    }
    let file = &recipe.name.span.file.name;
    context.output(|| json!({"id": recipe.id(), "file": file, "recipe": recipe.node, "tasks": cells}), || text);
    Ok(0)
}

/// A task as it would run. Paths are below `/boardrig`, which stands for its scratch folder.
fn cell(plan: &Plan, task: &Task) -> Result<Value> {
    let needs: Vec<&str> = task.needs.iter().map(|need| plan.tasks[*need].id.as_str()).collect();
    let mut cell = json!({"id": task.id, "needs": needs});
    let script = match &task.work {
        Work::Build(build) => &build.command.script,
        Work::Measure(measure) => &measure.time.script,
        Work::Image(image, _) => {
            cell["image"] = json!(image.content(task.recipe));
            return Ok(cell);
        }
        Work::Unsupported(why) => return Ok(json!({"id": task.id, "unsupported": why})),
        _ => return Ok(cell),
    };
    let rendered = script.render_under("/boardrig")?;
    cell["env"] = json!(rendered.env);
    cell["templates"] = json!(rendered.files);
    cell["run"] = json!(rendered.script);
    Ok(cell)
}

fn yaml(value: &impl serde::Serialize) -> Result<String> {
    serde_saphyr::to_string(value).context(|| "cannot write the recipe as YAML")
}

fn list(project: &Project, context: &Context) {
    let mut recipes: Vec<&Recipe> = project.recipes().collect();
    recipes.sort_by_key(|recipe| recipe.is_own());
    let mut objects = Vec::new();
    let mut rows = Vec::new();
    for recipe in recipes {
        let origin = if recipe.is_own() { "project" } else { "catalog" };
        let summary = recipe.description().and_then(|text| text.lines().next()).unwrap_or_default();
        objects.push(json!({"id": recipe.id(), "from": origin, "description": recipe.description()}));
        rows.push(vec![recipe.id(), origin.to_owned(), console::truncate_str(summary, 70, "…").into_owned()]);
    }
    context.output(|| json!({"recipes": objects}), || table(&["recipe", "from", "description"], rows));
}
