//! A benchmark's cell in the model form: the command that times it, and what scores it.
//!
//! `time` and `infer` are both planned by `on_board`, so the outputs that are scored come from the settings that were
//! timed. Samples, the float model's outputs and a simulator's are stages of the model, which cells share.

use super::model::{HALF_AXIS, Reads, Variant, beside, is_secondary_file, only_times, sample_axes, with_number};
use super::planner::{Planned, Planner, all};
use super::step::{Setting, Written, written};
use super::{Command, Half, Inference, Input, Scored, Scoring, TaskIndex};
use boardrig_core::text;
use boardrig_model::Stated;
use boardrig_recipe::{Backend, Benchmark, Cell, Dataset, DatasetFormat, Runner, Samples, Shell, Step, Text};
use boardrig_results::metrics::Condition;
use boardrig_results::metrics::accuracy::{BOXES, LABELLED, UNLABELLED};
use std::collections::BTreeMap;
use std::num::NonZeroU32;

/// One model, for one backend, in one benchmark.
pub(super) struct Subject<'p> {
    pub benchmark: &'p Benchmark,
    pub variant: Variant<'p>,
    pub backend: &'p Backend,
    pub setting: Setting<'p>,
    /// Whether it is scored in the backend's simulator, and not timed.
    pub is_simulated: bool,
}

impl Subject<'_> {
    fn metric(&self) -> Option<&Text> {
        self.benchmark.accuracy.as_ref()?.metric.as_ref()
    }

    /// Why the backend cannot give what the benchmark asks for, if it cannot.
    pub(super) fn refusal(&self) -> Option<String> {
        let name = &self.setting.recipe.name.value;
        if self.is_simulated && (self.backend.simulate.is_none() || self.backend.timing_only) {
            return Some(format!("backend {name} has no simulator"));
        }
        if self.backend.scores_itself && self.variant.model.score.is_some() {
            return Some(format!("backend {name} scores itself, and gives no outputs for the model's own `score`"));
        }
        if self.backend.scores_itself && is_secondary_file(self.variant.model, self.backend) {
            return Some(format!(
                "backend {name} is scored against its own file, and the reference of {} is another; \
                 give that file a model of its own",
                self.variant.recipe.id()
            ));
        }
        let metric = self.metric()?;
        if self.backend.timing_only {
            return Some(format!("backend {name} only times, and cannot give {}", metric.value));
        }
        if only_times(self.variant.model, self.backend) {
            return Some(format!("{} has no `onnx` to be scored against", self.variant.recipe.id()));
        }
        None
    }
}

impl<'p> Planner<'p> {
    pub(super) fn model_commands(
        &mut self,
        subject: &Subject<'p>,
        require: &[Condition],
    ) -> Planned<(Command, Scoring)> {
        let &Subject { ref variant, backend, ref setting, is_simulated, .. } = subject;
        let scored = if only_times(variant.model, backend) { None } else { Some(self.scored(subject)?) };
        let time = if is_simulated {
            let nothing = Step { run: Some(beside(variant.recipe, ":")), ..Step::default() };
            let written = written!(nothing, run: nothing.run.as_ref(), secrets: None);
            self.command(&written, Setting::new(variant.recipe, &setting.cell))?
        } else {
            let help = "add the command that times a model on the board";
            let time = backend.time.as_ref().ok_or_else(|| self.missing(setting.recipe, "time", help))?;
            let mut given = None;
            if let Some(scored) = &scored {
                let (dataset, _) = self.dataset(subject)?;
                given = Some((sample_axes(dataset.as_ref(), Some(NonZeroU32::MIN)), scored.float));
            }
            self.on_board(subject, time, given)?
        };
        let (_, float) = self.reference(variant)?;
        let mut expect: Vec<Condition> = Vec::new();
        for stated in [&backend.expect, &float.expect] {
            let conditions = stated.iter().map(|that| Condition::parse(&variant.scope().text(that)?));
            let mut stated: Vec<Condition> = all(conditions.map(|condition| self.note(condition)))?;
            stated.retain(|new| require.iter().chain(&expect).all(|known| known.metric != new.metric));
            expect.append(&mut stated);
        }
        let conversion = self.conversion(variant, backend);
        let stated = self.note(Stated::new(&variant.recipe.name, variant.model, &variant.scope()))?;
        let described_by = setting.described_by;
        Ok((time, Scoring { conversion, described_by, stated_shapes: stated.shapes(), scored, expect }))
    }

    /// `given` has the samples that the runner gets, and the task of the float model's outputs.
    pub(super) fn on_board(
        &mut self,
        subject: &Subject<'p>,
        runner: &Runner,
        given: Option<(Cell, TaskIndex)>,
    ) -> Planned<Command> {
        let &Subject { benchmark, ref variant, backend, .. } = subject;
        let mut setting = subject.setting.clone();
        setting.inputs.insert("converted".to_owned(), Input::of(self.conversion(variant, backend)));
        setting.scope = setting.scope.with("warmup", benchmark.warmup.or(runner.warmup).unwrap_or(0));
        if let Some((samples, float)) = given {
            setting.inputs.insert("samples".to_owned(), self.board_samples(variant, backend, &samples));
            let reads = variant.pairing(self.project, backend).runner(Some(runner));
            if backend.scores_itself && reads.has("inputs", "float") {
                setting.inputs.insert("float".to_owned(), Input::of(float));
            }
            if reads.has("inputs", "outputs") {
                let kinds = Input::Outputs { task: float, file: Some("outputs.json".to_owned()) };
                setting.inputs.insert("outputs".to_owned(), kinds);
            }
        }
        let env = overlaid(&runner.env, &benchmark.env);
        let inputs = overlaid(&runner.inputs, &benchmark.inputs);
        let templates = overlaid(&runner.templates, &benchmark.templates);
        let own = written!(runner, run: Some(&runner.run), secrets: Some(&benchmark.secrets));
        let mut written = Written { env: &env, inputs: &inputs, templates: &templates, ..own };
        written.shell = if benchmark.shell == Shell::Bash { Shell::Bash } else { runner.shell };
        written.timeout = benchmark.timeout.or(runner.timeout);
        self.command(&written, setting)
    }

    /// The dataset to score on, and how many of its samples.
    pub(super) fn dataset(&mut self, subject: &Subject<'p>) -> Planned<(Option<Text>, Option<NonZeroU32>)> {
        let asked = subject.benchmark.accuracy.as_ref();
        let count = asked.and_then(|asked| asked.count);
        match (asked.and_then(|asked| asked.dataset.as_ref()), &subject.variant.model.accuracy) {
            (None, Some(own)) => {
                let (dataset, own_count) = self.samples(&subject.variant, own)?;
                Ok((Some(dataset), count.or(own_count)))
            }
            (dataset, _) => Ok((dataset.cloned(), count)),
        }
    }

    fn scored(&mut self, subject: &Subject<'p>) -> Planned<Scored> {
        let &Subject { benchmark, ref variant, backend, ref setting, is_simulated } = subject;
        self.check_metric(subject)?;
        let infer = if is_simulated { None } else { backend.infer.as_ref() };
        if infer.is_none() && backend.simulate.is_none() {
            let help =
                "add `infer` or `simulate`, so that the converted model can be scored, or say `timing_only: true`";
            return Err(self.missing(setting.recipe, "infer", help));
        }
        let mut samples = self.held_out(subject)?;
        // The `budget` of a backend without a simulator bounds its board.
        if infer.is_none() || (backend.simulate.is_none() && backend.budget.is_some()) {
            let budget = benchmark.accuracy.as_ref().and_then(|accuracy| accuracy.budget).or(backend.budget);
            let (_, count) = self.dataset(subject)?;
            let limit = budget.filter(|budget| count.is_none_or(|count| count > *budget));
            samples = with_number(samples, "limit", limit);
        }
        samples = with_number(samples, HALF_AXIS, self.trials.half.map(Half::number));
        let float = self.stage(variant, "float", &samples);
        let outputs = match infer {
            Some(infer) => {
                Inference::OnBoard(Box::new(self.on_board(subject, infer, Some((samples.clone(), float)))?))
            }
            None => Inference::Simulated(self.simulation(variant, backend, &samples)),
        };
        Ok(Scored {
            samples: self.stage(variant, "samples", &samples),
            float,
            outputs,
            is_parsed: backend.scores_itself,
            calibration: self.calibration(variant, backend)?,
            own_score: self.own_score(variant, &samples)?,
            dataset: samples.get("dataset").map(str::to_owned),
            metric: subject.metric().map(|name| name.value.clone()),
        })
    }

    /// The samples to score. Those that calibrate the model in any cell are left out of every cell, so that all compare.
    fn held_out(&mut self, subject: &Subject<'p>) -> Planned<Cell> {
        let Subject { benchmark, variant, .. } = subject;
        let (dataset, count) = self.dataset(subject)?;
        let samples = sample_axes(dataset.as_ref(), count);
        let Some(calibration) = &variant.model.calibration else { return Ok(samples) };
        let counts = variant.model.variants.values().filter_map(|variant| variant.calibration.as_ref());
        let of_variants = counts.map(|changed| Samples { count: Some(changed.count.clone()), ..calibration.clone() });
        let mut uses = Vec::new();
        for stated in of_variants.chain([calibration.clone()]) {
            for cell in self.values_of(variant, benchmark, &Reads::of_samples(Some(&stated)))? {
                uses.push(self.samples(&variant.in_cell(cell), &stated)?);
            }
        }
        let mut skip = None;
        for (used, count) in uses {
            if sample_axes(Some(&used), None).get("dataset") != samples.get("dataset") {
                continue;
            }
            if count.is_none() {
                let error = used.error("calibration takes all of the dataset that the model is scored on");
                return Err(self.report(error.help("give it a `count`; the rest is then scored")));
            }
            skip = skip.max(count);
        }
        Ok(with_number(samples, "skip", skip))
    }

    fn check_metric(&mut self, subject: &Subject<'p>) -> Planned<()> {
        let dataset = self.dataset(subject)?.0.map(|name| self.named::<Dataset>(&name)).transpose()?;
        // A model's own step or a backend's parser may give any metric, and only running it shows which.
        if subject.variant.model.score.is_some() || subject.backend.scores_itself {
            return Ok(());
        }
        let Some(metric) = subject.metric() else { return Ok(()) };
        let labelled: &[&str] = match dataset.map(|(_, dataset)| (dataset.format, dataset.labels.is_some())) {
            Some((DatasetFormat::Coco | DatasetFormat::Yolo | DatasetFormat::Voc, _)) => &BOXES,
            // Only reading the files shows which labels lie beside images.
            Some((DatasetFormat::Images, _)) => &[LABELLED, BOXES].concat(),
            Some((DatasetFormat::Npz, _) | (_, true)) => &LABELLED,
            _ => &[],
        };
        let help = match metric.as_str() {
            name if labelled.contains(&name) || UNLABELLED.contains(&name) => return Ok(()),
            name if LABELLED.contains(&name) => {
                "name a dataset that has a class for each sample as `labels`".to_owned()
            }
            name if BOXES.contains(&name) => "name a dataset of boxes: `format: coco`, `yolo` or `voc`".to_owned(),
            name => text::suggest(name, LABELLED.iter().chain(&UNLABELLED).chain(&BOXES)),
        };
        Err(self.report(metric.error(format!("this dataset cannot give `{}`", metric.value)).help(help)))
    }
}

/// The backend's entries under the benchmark's.
fn overlaid<T: Clone>(backend: &BTreeMap<String, T>, benchmark: &BTreeMap<String, T>) -> BTreeMap<String, T> {
    backend.clone().into_iter().chain(benchmark.clone()).collect()
}
