//! Turns targets into tasks. They come from the command line, the project's `default` or a pipeline.

use super::planner::{Planned, Planner, Reported, all};
use super::{PipelineRun, TaskIndex};
use boardrig_core::{Error, Result, Span};
use boardrig_recipe::{Cell, Gate, Kind, Pipeline, Project, Recipe, Reference, Report, Typed};

const MAX_NESTING: usize = 64;
const RUNNABLE: [Kind; 9] = [
    Kind::Pipeline,
    Kind::Benchmark,
    Kind::Step,
    Kind::KernelModule,
    Kind::Image,
    Kind::Source,
    Kind::Dataset,
    Kind::Model,
    Kind::Toolchain,
];

impl<'p> Planner<'p> {
    /// Narrows the targets that follow to the benchmark cells that any of these references picks.
    pub fn only(&mut self, cells: &[String]) {
        for written in cells {
            let _ = self.note(Reference::parse(written));
        }
        self.only_cells = cells.to_vec();
    }

    /// Asks for these targets. With none: the project's `default`, or else all that it defines to build or measure.
    pub fn targets(&mut self, targets: &[String]) {
        let default = &self.project.settings.default;
        let mut open = Vec::new();
        for target in targets {
            let _ = self.target(target, None, &mut open);
        }
        if targets.is_empty() {
            for target in default {
                let _ = self.target(target, Some(&target.span), &mut open);
            }
        }
        if targets.is_empty() && default.is_empty() {
            let kinds = [Kind::Pipeline, Kind::Benchmark, Kind::Step, Kind::KernelModule, Kind::Image, Kind::Source];
            for recipe in kinds.into_iter().flat_map(|kind| self.project.of_kind(kind)).filter(|recipe| recipe.is_own())
            {
                let _ = self.whole(recipe);
            }
        }
        for written in self.only_cells.clone() {
            if !self.tasks.iter().any(|task| task.is_cell() && Gate::picks(&written, &task.recipe.name, &task.axes)) {
                let error = Error::usage(format!("`--only {written}` picks no cell of what was asked for"));
                self.report(error.help("`boardrig plan` lists the cells"));
            }
        }
        let measures = self.tasks.iter().any(|task| task.recipe.kind == Kind::Benchmark);
        if !self.only_boards.is_empty() && (self.tasks.is_empty() || self.has_narrowed && !measures) {
            let error = Error::usage(format!("nothing that was asked for runs on {}", self.only_boards.join(" or ")));
            self.report(error.help("add the board, or its type, to a benchmark's `boards`"));
        }
    }

    /// Asks for every cell of a recipe.
    pub(super) fn whole(&mut self, recipe: &'p Recipe) -> Planned<Vec<TaskIndex>> {
        self.cells_as_targets(recipe, &Default::default(), Some(&recipe.name.span), &mut Vec::new())
    }

    /// `open` holds the pipelines that lead here.
    fn target(&mut self, written: &str, at: Option<&Span>, open: &mut Vec<&'p Recipe>) -> Planned<Vec<TaskIndex>> {
        let found = find(self.project, written, at, open.last().copied());
        let (recipe, reference) = self.note(found.map_err(|error| at.into_iter().fold(error, Error::at)))?;
        let tasks = self.cells_as_targets(recipe, &reference.axes, at, open)?;
        if let Some(file) = reference.file {
            self.selections.extend(tasks.iter().map(|task| (*task, file.clone(), at.cloned())));
        }
        Ok(tasks)
    }

    fn cells_as_targets(
        &mut self,
        recipe: &'p Recipe,
        axes: &boardrig_recipe::Axes,
        at: Option<&Span>,
        open: &mut Vec<&'p Recipe>,
    ) -> Planned<Vec<TaskIndex>> {
        let selection = self.select(recipe, axes, &Cell::default(), at)?;
        if recipe.kind == Kind::Pipeline {
            return self.pipeline(recipe, open);
        }
        let mut cells = selection.cells;
        if !self.only_cells.is_empty() {
            cells.retain(|cell| {
                recipe.kind == Kind::Benchmark
                    && self.only_cells.iter().any(|key| Gate::picks(key, &recipe.name, &cell.axes()))
            });
        }
        let tasks: Vec<TaskIndex> = cells.iter().map(|cell| self.want(recipe, cell)).collect();
        for task in &tasks {
            self.tasks[*task].is_target = true;
        }
        Ok(tasks)
    }

    fn pipeline(&mut self, recipe: &'p Recipe, open: &mut Vec<&'p Recipe>) -> Planned<Vec<TaskIndex>> {
        if let Some(done) = self.pipelines.iter().find(|run| std::ptr::eq(run.recipe, recipe)) {
            return Ok(done.tasks.clone());
        }
        if let Some(start) = open.iter().position(|other| std::ptr::eq(*other, recipe)) {
            let ids: Vec<String> = open[start..].iter().chain([&recipe]).map(|member| member.id()).collect();
            let error = recipe.name.error(format!("pipelines go in a cycle: {}", ids.join(" → ")));
            return Err(self.report(error.help("remove one of them from the other's `targets`")));
        }
        if open.len() == MAX_NESTING {
            return Err(self.report(recipe.name.error(format!("pipelines are nested more than {MAX_NESTING} deep"))));
        }
        let pipeline = Pipeline::of(recipe).ok_or(Reported)?;
        self.uses(recipe);
        open.push(recipe);
        let found = pipeline
            .targets
            .iter()
            .flat_map(|target| self.target(target, Some(&target.span), open).unwrap_or_default());
        let mut tasks: Vec<TaskIndex> = found.collect();
        open.pop();
        tasks.sort_unstable();
        tasks.dedup();
        let reports = all(pipeline.reports.iter().map(|name| Ok(self.named::<Report>(name)?.0))).unwrap_or_default();
        let mut nested = Vec::new();
        for target in &pipeline.targets {
            let Ok((inner, _)) = find(self.project, target, Some(&target.span), Some(recipe)) else { continue };
            if let Some(run) = self.pipelines.iter().find(|run| std::ptr::eq(run.recipe, inner)) {
                nested.extend(run.nested.iter().chain([&inner]));
            }
        }
        nested.sort_unstable_by_key(|recipe| std::ptr::from_ref::<Recipe>(*recipe));
        nested.dedup_by_key(|recipe| std::ptr::from_ref(*recipe));
        self.pipelines.push(PipelineRun { recipe, pipeline: pipeline.clone(), tasks: tasks.clone(), reports, nested });
        Ok(tasks)
    }
}

/// A bare name that a pipeline shares with another recipe means the pipeline, except inside that pipeline.
fn find<'p>(
    project: &'p Project,
    written: &str,
    at: Option<&Span>,
    inside: Option<&Recipe>,
) -> Result<(&'p Recipe, Reference)> {
    let reference = Reference::parse(written)?;
    let name = &reference.name;
    let recipe = match reference.kind {
        Some(kind) if !RUNNABLE.contains(&kind) => {
            let error = Error::usage(format!("a {} is not something to run", kind.name()));
            return Err(error.help("name a pipeline, a benchmark, a step, an image, a source or a model"));
        }
        Some(kind) => project.find(name, &[kind], at)?,
        None if inside.is_some_and(|pipeline| pipeline.name.value == *name) => {
            project.find(name, &RUNNABLE[1..], at).or_else(|_| project.find(name, &RUNNABLE, at))?
        }
        None => project.find(name, &RUNNABLE, at).or_else(|error| project.get(Kind::Pipeline, name).ok_or(error))?,
    };
    Ok((recipe, reference))
}
