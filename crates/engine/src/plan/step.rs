//! Lowers scripts: a step, a stage of a backend, or the command of a benchmark.
//!
//! All three become a `Command`, from the keys that they share (`Written`) and what their surroundings add (`Setting`).
//! Each script is rendered while planning, so that a mistake in it stops the run before anything has started.

use super::planner::{Planned, Planner, Reported, all};
use super::{Bindings, Build, Command, Input, ModelScope, Place, TaskIndex, Work};
use boardrig_core::{Context, Result, SourceFile, Span};
use boardrig_exec::Limits;
use boardrig_model::Overrides;
use boardrig_recipe::units::Duration;
use boardrig_recipe::{
    Cell, Mistake, Node, Parser, ParserChoice, Recipe, Requirement, Scope, Script, Secrets, Shell, ShortOr, Step, Text,
    Toolchain, inner_path, is_template,
};
use boardrig_results::metrics::Condition;
use std::collections::BTreeMap;
use std::sync::Arc;

const MAX_TEMPLATE_SIZE: u64 = 16 << 20;

/// The keys that all scripts share, borrowed from a recipe.
pub(super) struct Written<'a> {
    pub run: Option<&'a Text>,
    pub shell: Shell,
    pub inputs: &'a BTreeMap<String, Text>,
    pub params: &'a BTreeMap<String, Node>,
    pub env: &'a BTreeMap<String, Text>,
    pub secrets: Option<&'a Secrets>,
    pub templates: &'a BTreeMap<String, Text>,
    pub parse: Option<&'a ParserChoice>,
    pub timeout: Option<Duration>,
}

/// A `Written` from any struct that has those fields.
macro_rules! written {
    ($from:expr, run: $run:expr, secrets: $secrets:expr) => {
        $crate::plan::step::Written {
            run: $run,
            shell: $from.shell,
            inputs: &$from.inputs,
            params: &$from.params,
            env: &$from.env,
            secrets: $secrets,
            templates: &$from.templates,
            parse: $from.parse.as_ref(),
            timeout: $from.timeout,
        }
    };
}
pub(super) use written;

/// What a script is given beyond its own keys.
#[derive(Clone)]
pub(super) struct Setting<'p> {
    /// The recipe that holds the script.
    pub recipe: &'p Recipe,
    pub cell: Cell,
    pub scope: Scope,
    /// Parameters under the script's own, and over them.
    pub params: BTreeMap<String, Node>,
    pub overrides: BTreeMap<String, Node>,
    /// The task that gives the real `model`, in place of the one in the scope.
    pub described_by: Option<TaskIndex>,
    /// The option `nodes`, if the script reads `network`.
    pub nodes: Option<Arc<Overrides>>,
    pub inputs: Bindings,
    /// Inputs as written, and variables, under the script's own.
    pub shared_inputs: BTreeMap<String, Text>,
    pub env: BTreeMap<String, Text>,
    pub toolchain: Option<&'p Text>,
}

/// When a script is first rendered.
#[derive(Clone, Copy, PartialEq)]
enum Render {
    Now,
    /// With all others and on all cores, when the plan is finished. That needs a task that holds the script unchanged.
    AtEnd,
}

impl<'p> Setting<'p> {
    pub(super) fn new(recipe: &'p Recipe, cell: &Cell) -> Self {
        Setting {
            recipe,
            cell: cell.clone(),
            scope: Scope::default().with("matrix", cell),
            params: BTreeMap::new(),
            overrides: BTreeMap::new(),
            described_by: None,
            nodes: None,
            inputs: Bindings::new(),
            shared_inputs: BTreeMap::new(),
            env: BTreeMap::new(),
            toolchain: None,
        }
    }

    /// The parameters of a script in this setting.
    fn params<'a>(&'a self, written: &Written<'a>) -> BTreeMap<&'a String, &'a Node> {
        self.params.iter().chain(written.params).chain(&self.overrides).collect()
    }
}

impl<'p> Planner<'p> {
    pub(super) fn lower_step(&mut self, recipe: &'p Recipe, step: &'p Step, cell: &Cell) -> Planned<Work> {
        Ok(Work::Build(Box::new(self.build_rendering(step, Setting::new(recipe, cell), Render::AtEnd)?)))
    }

    pub(super) fn build(&mut self, step: &'p Step, setting: Setting<'p>) -> Planned<Build> {
        self.build_rendering(step, setting, Render::Now)
    }

    fn build_rendering(&mut self, step: &'p Step, mut setting: Setting<'p>, mut render: Render) -> Planned<Build> {
        let mut on_board = None;
        let cell = setting.cell.clone();
        let place = match (&step.board, step.toolchain.as_ref().or(setting.toolchain)) {
            (Some(board), _) => self.note(setting.scope.text(board)).and_then(|name| {
                let entry = self.board_entry(&name, &[])?;
                setting.scope = entry.add_to(setting.scope.clone());
                Ok(Place::Board(name.value, on_board.insert(entry).devices.clone()))
            }),
            (None, Some(toolchain)) => self.note(setting.scope.text(toolchain)).and_then(|name| self.toolchain(&name)),
            (None, None) => self.toolchain(&Text { value: "host".to_owned(), span: setting.recipe.name.span.clone() }),
        };
        let require = self.conditions(&step.require, &setting.cell);
        let written = written!(step, run: step.run.as_ref(), secrets: Some(&step.secrets));
        let scope = self.with_params(&written, &setting)?;
        let outputs = all(step.outputs.iter().map(|output| self.note(scope.text(output).and_then(output_path))));
        if place.is_err() || outputs.is_err() || require.is_err() || on_board.is_some() {
            render = Render::Now;
        }
        let mut command = self.command_in(scope, &written, setting, render);
        if let (Ok(command), Some(entry)) = (&mut command, &on_board) {
            self.provision(command, entry, None, &cell)?;
        }
        let resources = &step.resources;
        Ok(Build {
            command: command?,
            place: place?,
            outputs: outputs?,
            require: require?,
            cache: step.cache.unwrap_or(true),
            limits: Limits {
                cpus: resources.cpus.as_deref().copied(),
                memory: resources.memory.as_ref().map(|size| size.0),
            },
            network: step.network,
            reproducible: step.reproducible.unwrap_or(true),
            converts: None,
        })
    }

    fn toolchain(&mut self, name: &Text) -> Planned<Place> {
        let (recipe, _) = self.named::<Toolchain>(name)?;
        Ok(if recipe.is_built_in() { Place::Host } else { Place::Toolchain(self.want(recipe, &Cell::default())) })
    }

    pub(super) fn command(&mut self, written: &Written, setting: Setting<'p>) -> Planned<Command> {
        let scope = self.with_params(written, &setting)?;
        self.command_in(scope, written, setting, Render::Now)
    }

    fn with_params(&mut self, written: &Written, setting: &Setting) -> Planned<Scope> {
        let params = setting.params(written).into_iter();
        let params: BTreeMap<_, _> = all(params.map(|(name, node)| Ok((name, self.note(setting.scope.tree(node))?))))?;
        Ok(setting.scope.clone().with("params", params))
    }

    fn command_in(
        &mut self,
        scope: Scope,
        written: &Written,
        setting: Setting<'p>,
        render: Render,
    ) -> Planned<Command> {
        let model = setting.described_by.map(|task| {
            let params = setting.params(written).into_iter().map(|(name, node)| (name.clone(), node.clone()));
            ModelScope { task, params: params.collect(), nodes: setting.nodes.clone() }
        });
        let mut inputs = setting.inputs;
        let mut complete = true;
        let shared = setting.shared_inputs.iter().filter(|(name, _)| !written.inputs.contains_key(*name));
        for (name, input) in shared.chain(written.inputs) {
            let rendered = self.note(scope.text(input));
            // `{{ 'NAME' if CONDITION }}` is an input that only some cells or boards need.
            if is_template(input) && rendered.as_ref().is_ok_and(|text| text.is_empty()) {
                continue;
            }
            let bound = rendered.and_then(|input| self.bind(&input, &setting.cell));
            complete &= bound.is_ok();
            // A stand-in, so that the script's own mistakes are found in the same pass.
            inputs.insert(name.clone(), bound.unwrap_or(Input::Gathered { cells: Vec::new(), file: None }));
        }
        let templates = all(written.templates.iter().map(|(name, path)| {
            let path = self.note(scope.text(path))?;
            self.check_not_built(&path)?;
            self.templates.push(path.clone());
            Ok((name.clone(), self.note(template_file(path))?))
        }));
        let parser = written.parse.map(|choice| self.parser(choice)).transpose();
        let run = written.run.ok_or_else(|| self.missing(setting.recipe, "run", "add the script, like `run: make`"))?;
        complete &= templates.is_ok() && parser.is_ok();
        let script = Script {
            run: run.clone(),
            shell: written.shell,
            env: setting.env.into_iter().chain(written.env.clone()).collect(),
            secrets: written.secrets.cloned().unwrap_or_default(),
            templates: templates.unwrap_or_default(),
            inputs: inputs.iter().map(|(name, input)| (name.clone(), input.words())).collect(),
            scope,
            prerendered: Default::default(),
        };
        if render == Render::Now || !complete {
            self.try_out(&script, setting.recipe)?;
        }
        let command = Command {
            script,
            model,
            inputs,
            images: BTreeMap::new(),
            parser: parser?,
            timeout: written.timeout.map(|timeout| timeout.0),
        };
        if complete { Ok(command) } else { Err(Reported) }
    }

    /// Renders a script, and reports its mistakes.
    pub(super) fn try_out(&mut self, script: &Script, recipe: &Recipe) -> Planned<()> {
        let Err(error) = script.render_for_key() else { return Ok(()) };
        let mut mistakes = script.mistakes();
        if mistakes.is_empty() {
            mistakes.push(error.into());
        }
        for mistake in mistakes.into_iter().filter(|mistake| !follows_from_damage(mistake, recipe)) {
            self.report(mistake.error);
        }
        Err(Reported)
    }

    fn parser(&mut self, choice: &ParserChoice) -> Planned<Arc<Parser>> {
        match choice {
            ShortOr::Short(name) => Ok(self.named::<Parser>(name)?.1.clone()),
            ShortOr::Long(parser) => Ok(Arc::new(parser.clone())),
        }
    }

    /// The conditions that apply to a cell.
    pub(super) fn conditions(&mut self, require: &[Requirement], cell: &Cell) -> Planned<Vec<Condition>> {
        let applying = require.iter().filter(|requirement| applies(requirement, cell));
        all(applying.map(|requirement| self.note(Condition::parse(&requirement.that))))
    }
}

fn applies(requirement: &Requirement, cell: &Cell) -> bool {
    requirement.limits().iter().all(|(axis, names)| {
        names.is_empty() || cell.get(axis).is_none_or(|own| names.iter().any(|name| own == name.value))
    })
}

/// Whether a name such as `inputs.x` is undefined only because an error had its entry in the recipe set aside.
fn follows_from_damage(mistake: &Mistake, recipe: &Recipe) -> bool {
    let Some((section, key)) = mistake.undefined.as_ref().and_then(|name| name.split_once('.')) else { return false };
    let section = recipe.node.get(section);
    recipe.damaged && section.is_none_or(|section| section.entries().is_none() || section.get(key).is_some())
}

fn output_path(output: Text) -> Result<Text> {
    match inner_path(&output) {
        Some(value) => Ok(Text { value, ..output }),
        None => Err(output
            .error(format!("output `{}` is not inside the output folder", output.value))
            .help("name it relative to `{{ out }}`, like `model.bin`")),
    }
}

pub(super) fn template_file(written: Text) -> Result<Text> {
    let path = written.existing_path()?;
    if !path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_TEMPLATE_SIZE) {
        return Err(written.error(format!(
            "{} is not a file of at most {} MiB",
            written.value,
            MAX_TEMPLATE_SIZE >> 20
        )));
    }
    let text = std::fs::read_to_string(&path).context(|| format!("cannot read {}", written.value));
    let text = text.map_err(|error| written.error(error.message).help("a template is UTF-8 text"))?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let name = std::path::Path::new(&written.span.file.name)
        .with_file_name(written.trim_start_matches("./"))
        .display()
        .to_string();
    let file =
        SourceFile { name, dir: path.with_file_name(""), catalog: false, text: text.clone(), ..SourceFile::default() };
    Ok(Text { span: Span { range: 0..text.len(), file: file.keep() }, value: text })
}
