//! A benchmark's cell in the model form: the command that times it, and what scores it.
//!
//! `time` and `infer` are both planned by `on_board`, so the outputs that are scored come from the settings that were
//! timed. Samples, the float model's outputs and a simulator's are stages of the model, which cells share.

use super::model::{CONVERSION_AXES, FLOAT_BACKEND, beside, only, sample_axes, with_number};
use super::planner::{Planned, Planner, all};
use super::step::{Setting, Written, written};
use super::{Command, Inference, Input, Scored, Scoring};
use boardrig_core::text;
use boardrig_recipe::{Backend, Benchmark, Cell, Dataset, DatasetFormat, Model, Recipe, Runner, Shell, Text};
use boardrig_results::metrics::Condition;
use boardrig_results::metrics::accuracy::{BOXES, LABELLED, UNLABELLED};
use std::collections::BTreeMap;
use std::num::NonZeroU32;

/// One model, for one backend, in one benchmark.
pub(super) struct Subject<'p> {
    pub benchmark: &'p Benchmark,
    pub recipe: &'p Recipe,
    pub model: &'p Model,
    pub backend: &'p Backend,
    pub setting: Setting<'p>,
}

impl Subject<'_> {
    fn metric(&self) -> Option<&Text> {
        self.benchmark.accuracy.as_ref()?.metric.as_ref()
    }

    fn dataset(&self) -> (Option<&Text>, Option<NonZeroU32>) {
        let asked = self.benchmark.accuracy.as_ref();
        let own = self.model.accuracy.as_ref();
        let count = asked.and_then(|asked| asked.count);
        match asked.and_then(|asked| asked.dataset.as_ref()) {
            Some(dataset) => (Some(dataset), count),
            None => (own.map(|own| &own.dataset), count.or(own.and_then(|own| own.count))),
        }
    }

    /// Why the backend cannot give what the benchmark asks for, if it cannot.
    pub(super) fn refusal(&self) -> Option<String> {
        let name = &self.setting.recipe.name.value;
        if self.benchmark.simulate && (self.backend.simulate.is_none() || self.backend.timing_only) {
            return Some(format!("backend {name} has no simulator"));
        }
        let metric = self.metric()?;
        self.backend.timing_only.then(|| format!("backend {name} only times, and cannot give {}", metric.value))
    }
}

impl<'p> Planner<'p> {
    pub(super) fn model_commands(
        &mut self,
        subject: &Subject<'p>,
        require: &[Condition],
    ) -> Planned<(Command, Scoring)> {
        let &Subject { benchmark, recipe, model, backend, ref setting } = subject;
        let time = if benchmark.simulate {
            let nothing = beside(recipe, ":");
            self.command(&written!(benchmark, run: Some(&nothing), secrets: None), Setting::new(recipe, &setting.cell))?
        } else {
            let help = "add the command that times a model on the board";
            let time = backend.time.as_ref().ok_or_else(|| self.missing(setting.recipe, "time", help))?;
            self.on_board(subject, time, &sample_axes(subject.dataset().0, Some(NonZeroU32::MIN)))?
        };
        let (_, float) = self.named::<Backend>(&beside(recipe, FLOAT_BACKEND))?;
        let mut expect: Vec<Condition> = Vec::new();
        for stated in [&backend.expect, &float.expect] {
            let mut stated: Vec<Condition> = all(stated.iter().map(|that| self.note(Condition::parse(that))))?;
            stated.retain(|new| require.iter().chain(&expect).all(|known| known.metric != new.metric));
            expect.append(&mut stated);
        }
        let scored = if backend.timing_only { None } else { Some(self.scored(subject)?) };
        let conversion = self.conversion(recipe, &setting.cell);
        Ok((time, Scoring { conversion, input: model.input.value.clone(), scored, expect }))
    }

    fn on_board(&mut self, subject: &Subject<'p>, runner: &Runner, samples: &Cell) -> Planned<Command> {
        let benchmark = subject.benchmark;
        let cell = &subject.setting.cell;
        let mut setting = subject.setting.clone();
        setting.inputs.insert("converted".to_owned(), Input::of(self.conversion(subject.recipe, cell)));
        if !subject.backend.timing_only {
            let samples = self.board_samples(subject.recipe, subject.backend, samples, cell);
            setting.inputs.insert("samples".to_owned(), samples);
        }
        let params = overlaid(&runner.params, &benchmark.params);
        let env = overlaid(&runner.env, &benchmark.env);
        let inputs = overlaid(&runner.inputs, &benchmark.inputs);
        let templates = overlaid(&runner.templates, &benchmark.templates);
        let own = written!(runner, run: Some(&runner.run), secrets: Some(&benchmark.secrets));
        let mut written = Written { params: &params, env: &env, inputs: &inputs, templates: &templates, ..own };
        written.shell = if benchmark.shell == Shell::Bash { Shell::Bash } else { runner.shell };
        written.timeout = benchmark.timeout.or(runner.timeout);
        self.command(&written, setting)
    }

    fn scored(&mut self, subject: &Subject<'p>) -> Planned<Scored> {
        let &Subject { benchmark, recipe, model, backend, ref setting } = subject;
        self.check_metric(subject)?;
        let infer = if benchmark.simulate { None } else { backend.infer.as_ref() };
        if infer.is_none() && backend.simulate.is_none() {
            let help =
                "add `infer` or `simulate`, so that the converted model can be scored, or say `timing_only: true`";
            return Err(self.missing(setting.recipe, "infer", help));
        }
        let mut cell = setting.cell.clone();
        let mut samples = self.held_out(subject)?;
        if infer.is_none() {
            let budget = benchmark.accuracy.as_ref().and_then(|accuracy| accuracy.budget).or(backend.budget);
            let (_, count) = subject.dataset();
            let limit = budget.filter(|budget| count.is_none_or(|count| count > *budget));
            samples = with_number(samples, "limit", limit);
            cell = only(&cell, &CONVERSION_AXES);
        }
        Ok(Scored {
            samples: self.stage(recipe, "samples", &samples, &cell),
            float: self.stage(recipe, "float", &samples, &cell),
            outputs: match infer {
                Some(infer) => Inference::OnBoard(Box::new(self.on_board(subject, infer, &samples)?)),
                None => Inference::Simulated(self.stage(recipe, "simulate", &samples, &cell)),
            },
            calibration: self.calibration(recipe, model, backend, &cell)?,
            own_score: self.own_score(recipe, model, &samples, &cell)?,
            dataset: samples.get("dataset").map(str::to_owned),
            metric: subject.metric().map(|name| name.value.clone()),
        })
    }

    /// The samples to score. Those that calibrate the model are left out for every precision, so that all compare.
    fn held_out(&mut self, subject: &Subject<'p>) -> Planned<Cell> {
        let (dataset, count) = subject.dataset();
        let samples = sample_axes(dataset, count);
        let calibration = subject.model.calibration.as_ref();
        match calibration.filter(|used| sample_axes(Some(&used.dataset), None).get("dataset") == samples.get("dataset"))
        {
            Some(calibration) if calibration.count.is_none() => {
                let error =
                    calibration.dataset.error("calibration takes all of the dataset that the model is scored on");
                Err(self.report(error.help("give it a `count`; the rest is then scored")))
            }
            calibration => Ok(with_number(samples, "skip", calibration.and_then(|calibration| calibration.count))),
        }
    }

    fn check_metric(&mut self, subject: &Subject<'p>) -> Planned<()> {
        let dataset = subject.dataset().0.map(|name| self.named::<Dataset>(name)).transpose()?;
        // A model's own step may give any metric, and only running it shows which.
        if subject.model.score.is_some() {
            return Ok(());
        }
        let Some(metric) = subject.metric() else { return Ok(()) };
        let labelled: &[&str] = match dataset.map(|(_, dataset)| (dataset.format, dataset.labels.is_some())) {
            Some((DatasetFormat::Coco, _)) => &BOXES,
            Some((DatasetFormat::Images, _) | (_, true)) => &LABELLED,
            _ => &[],
        };
        let help = match metric.as_str() {
            name if labelled.contains(&name) || UNLABELLED.contains(&name) => return Ok(()),
            name if LABELLED.contains(&name) => {
                "name a dataset that has a class for each sample as `labels`".to_owned()
            }
            name if BOXES.contains(&name) => "name a dataset with `format: coco`".to_owned(),
            name => text::suggest(name, LABELLED.iter().chain(&UNLABELLED).chain(&BOXES)),
        };
        Err(self.report(metric.error(format!("this dataset cannot give `{}`", metric.value)).help(help)))
    }
}

/// The backend's entries under the benchmark's.
fn overlaid<T: Clone>(backend: &BTreeMap<String, T>, benchmark: &BTreeMap<String, T>) -> BTreeMap<String, T> {
    backend.clone().into_iter().chain(benchmark.clone()).collect()
}
