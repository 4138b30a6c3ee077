//! Which axes and parameters each stage of a model reads, found from the names in its templates.
//!
//! A stage's task has exactly the axes that it reads. So cells share what they can, and no result carries the label of
//! an axis that changed nothing.

use super::super::step::{Written, written};
use boardrig_recipe::{
    Backend, Benchmark, Body, Cell, Kind, Model, NODES, Node, Project, Runner, Samples, Step, Text, is_template,
    names_in,
};
use std::collections::{BTreeMap, BTreeSet};

/// Dotted names, such as `matrix.size` and `params.runs`. A bare `matrix` stands for every axis.
#[derive(Clone, Default)]
pub(in crate::plan) struct Reads(BTreeSet<String>);

impl Reads {
    pub fn every_axis() -> Reads {
        Reads(BTreeSet::from(["matrix".to_owned()]))
    }

    /// Whether it reads the model's nodes, which come with the option `nodes`.
    pub fn network(&self) -> bool {
        self.0.iter().any(|name| name.split('.').next() == Some("network"))
    }

    pub fn axis(&self, name: &str) -> bool {
        self.has("matrix", name)
    }

    pub fn param(&self, name: &str) -> bool {
        self.has("params", name)
    }

    /// The parameters that are read by name.
    pub fn params(&self) -> BTreeSet<&str> {
        self.0.iter().filter_map(|name| name.strip_prefix("params.")?.split('.').next()).collect()
    }

    pub fn has(&self, root: &str, key: &str) -> bool {
        self.0.iter().any(|name| {
            let mut parts = name.split('.');
            parts.next() == Some(root) && parts.next().is_none_or(|part| part == key)
        })
    }

    /// Whether it names an axis that this cell lacks.
    pub fn needs_more_than(&self, cell: &Cell) -> bool {
        let mut axes = self.0.iter().filter_map(|name| name.strip_prefix("matrix.")?.split('.').next());
        axes.any(|axis| cell.get(axis).is_none())
    }

    pub fn and(mut self, other: Reads) -> Reads {
        self.0.extend(other.0);
        self
    }

    fn add<'a>(&mut self, templates: impl IntoIterator<Item = &'a Text>) {
        self.0.extend(templates.into_iter().flat_map(|template| names_in(template)));
    }

    fn add_node(&mut self, node: &Node) {
        self.0.extend(node.scalars().into_iter().filter_map(Node::text).flat_map(names_in));
    }

    /// A reference also picks the cell that has its consumer's values on the axes that both have.
    fn add_inputs<'a>(&mut self, project: &Project, inputs: impl IntoIterator<Item = &'a Text>) {
        for input in inputs {
            self.add([input]);
            let head = input.split(['[', ':']).next().unwrap_or_default();
            let name = head.rsplit('/').next().unwrap_or_default();
            // It may still hold templates, so it cannot be parsed as a reference.
            let pairs = input.split(['[', ',']).filter_map(|pair| pair.split_once('='));
            let stated: Vec<&str> = pairs.map(|(axis, _)| axis.trim()).collect();
            for recipe in project.named(name, &[Kind::Step, Kind::Image, Kind::Model]).filter(|_| !input.is_path()) {
                let axes = match &recipe.body {
                    Some(Body::Step(step)) => step.matrix.names(),
                    Some(Body::Image(image)) => image.matrix.names(),
                    Some(Body::Model(model)) => model.matrix.names(),
                    _ => Vec::new(),
                };
                let open = axes.iter().filter(|axis| !stated.contains(&axis.as_str()));
                self.0.extend(open.map(|axis| format!("matrix.{}", axis.value)));
            }
        }
    }

    fn add_script(&mut self, project: &Project, written: &Written) {
        self.add(written.run.into_iter().chain(written.env.values()).chain(written.templates.values()));
        self.add_inputs(project, written.inputs.values());
        for path in written.templates.values() {
            // Which file a template names is not known yet, so it may read anything.
            if is_template(path) {
                self.0.extend(["matrix", "params", "options", "network"].map(str::to_owned));
            } else if let Ok(content) = super::super::step::template_file(path.clone()) {
                self.add([&content]);
            }
        }
    }

    fn add_step(&mut self, project: &Project, step: &Step) {
        self.add_script(project, &written!(step, run: step.run.as_ref(), secrets: None));
        self.add(step.outputs.iter().chain(&step.toolchain).chain(&step.board));
    }

    /// Adds what the parameters that are read refer to. Of several layers, the last one that has a name wins.
    fn follow_params(&mut self, layers: &[&BTreeMap<String, Node>]) {
        let params: BTreeMap<&String, &Node> = layers.iter().copied().flatten().collect();
        for (name, value) in params {
            if self.param(name) {
                self.add_node(value);
            }
        }
    }

    /// What decides a model's files and their inputs.
    pub fn of_file(project: &Project, model: &Model) -> Reads {
        let mut reads = Reads::default();
        reads.add_inputs(project, model.onnx.iter().chain(model.files.values()));
        reads.add(&model.precision);
        reads.add(model.input.0.iter().flat_map(|input| input.shape.iter().flatten()).map(|size| &size.0));
        reads
    }

    /// What these templates of a backend's `check` read, also through the inputs and parameters that they name.
    pub fn of_check<'a>(backend: &Backend, check: &Runner, templates: impl IntoIterator<Item = &'a Text>) -> Reads {
        let mut reads = Reads::default();
        reads.add(templates);
        for (name, input) in backend.inputs.iter().filter(|(name, _)| !check.inputs.contains_key(*name)) {
            if reads.has("inputs", name) {
                reads.add([input]);
            }
        }
        reads.follow_params(&[&backend.params, &check.params]);
        reads
    }

    /// Whether it names anything that only a model's cell has.
    pub fn needs_a_model(&self) -> bool {
        self.0.iter().any(|name| matches!(name.split('.').next(), Some("model" | "options" | "matrix" | "warmup")))
    }

    pub fn of_samples(samples: Option<&Samples>) -> Reads {
        let mut reads = Reads::default();
        if let Some(Samples { dataset, count }) = samples {
            reads.add(count.iter().map(|count| &count.0).chain([dataset]));
        }
        reads
    }

    pub fn of_score(project: &Project, model: &Model) -> Reads {
        let mut reads = Reads::default();
        if let Some(step) = &model.score {
            reads.add_step(project, step);
            reads.follow_params(&[&step.params]);
        }
        reads
    }
}

/// One model on one backend, perhaps under a benchmark.
pub(in crate::plan) struct Pairing<'a> {
    pub project: &'a Project,
    pub model: &'a Model,
    pub backend: &'a Backend,
    /// The layers of options: the backend's, the model's and the variant's.
    pub options: Vec<&'a Node>,
    pub calibration: Option<Samples>,
    /// The axes that the variant is limited by. Its cells keep them, also where it replaces all that read them.
    pub limits: Vec<String>,
    pub benchmark: Option<&'a Benchmark>,
}

impl Pairing<'_> {
    /// What a stage that runs in a toolchain reads, with the model's file.
    pub fn step(&self, step: Option<&Step>) -> Reads {
        let mut reads = Reads::of_file(self.project, self.model);
        if let Some(step) = step {
            reads.add_step(self.project, step);
            reads.add(self.backend.toolchain.iter().filter(|_| step.toolchain.is_none()));
            self.add_shared(&mut reads, &written!(step, run: None, secrets: None));
        }
        reads
    }

    pub fn conversion(&self, is_calibrated: bool) -> Reads {
        let calibration = if is_calibrated { self.calibration.as_ref() } else { None };
        let limits = Reads(self.limits.iter().map(|axis| format!("matrix.{axis}")).collect());
        self.step(self.backend.convert.as_ref()).and(Reads::of_samples(calibration)).and(limits)
    }

    /// What a stage that runs on a board reads, with the benchmark's own scripts around it.
    pub fn runner(&self, runner: Option<&Runner>) -> Reads {
        let mut reads = Reads::default();
        let Some(runner) = runner else { return reads };
        let written = written!(runner, run: Some(&runner.run), secrets: None);
        reads.add_script(self.project, &written);
        if let Some(benchmark) = self.benchmark {
            reads.add_script(self.project, &written!(benchmark, run: None, secrets: None));
            reads.add(benchmark.setup.iter().chain(&benchmark.teardown));
            reads.add_inputs(self.project, benchmark.modules.iter().chain(&benchmark.image));
        }
        self.add_shared(&mut reads, &written);
        reads
    }

    /// What the stages of a benchmark's cell read.
    pub fn cell(&self, is_calibrated: bool, is_simulated: bool) -> Reads {
        let Backend { simulate, pack, time, infer, .. } = self.backend;
        let mut reads = self.conversion(is_calibrated);
        if !is_simulated {
            reads = reads.and(self.runner(time.as_ref())).and(self.step(pack.as_ref()));
        }
        if super::only_times(self.model, self.backend) {
            return reads;
        }
        let is_inferred = infer.is_some() && !is_simulated;
        reads = reads.and(if is_inferred { self.runner(infer.as_ref()) } else { self.step(simulate.as_ref()) });
        let own_dataset = self.model.accuracy.as_ref();
        reads.and(Reads::of_samples(own_dataset)).and(Reads::of_score(self.project, self.model))
    }

    /// What any stage reads, at any precision, whether or not a cell runs it.
    pub fn anywhere(&self) -> Reads {
        self.cell(true, false).and(self.cell(true, true))
    }

    /// Adds what the backend gives every stage, and what the parameters and options that are read refer to.
    fn add_shared(&self, reads: &mut Reads, own: &Written) {
        let Backend { env, inputs, params, .. } = self.backend;
        reads.add(env.iter().filter(|(name, _)| !own.env.contains_key(*name)).map(|(_, value)| value));
        let inputs = inputs.iter().filter(|(name, _)| !own.inputs.contains_key(*name));
        reads.add_inputs(self.project, inputs.map(|(_, value)| value));
        let mut layers = vec![params, own.params];
        layers.extend(self.benchmark.map(|benchmark| &benchmark.params));
        reads.follow_params(&layers);
        for (key, value) in self.options.iter().filter_map(|options| options.entries()).flatten() {
            if key.text().is_some_and(|key| reads.has("options", key) || (key == NODES && reads.network())) {
                reads.add_node(value);
            }
        }
    }
}
