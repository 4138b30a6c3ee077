//! What `bench` has chosen, as recipes. They are built as values and then serialised, so a user's text stays text.

use super::boards::Target;
use super::cells::Cells;
use super::data::Data;
use super::models::{Model, Origin};
use super::preprocessing::Preprocessing;
use super::shapes::Shapes;
use boardrig_core::{Context, Result};
use boardrig_model::Format;
use boardrig_recipe::{Kind, Project, is_name, is_template};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use std::num::NonZeroU32;
use std::path::Path;

/// Finds names for new recipes.
pub struct Names<'p> {
    /// The project that they will be saved in. Otherwise they may hide its recipes, for this command.
    beside: Option<&'p Project>,
}

impl<'p> Names<'p> {
    pub fn new(project: &'p Project, will_join_it: bool) -> Self {
        Names { beside: will_join_it.then_some(project) }
    }

    /// The wanted name, with a number if a recipe of one of these kinds has it or it `is_used` otherwise.
    pub fn free(&self, kinds: &[Kind], wanted: &str, is_used: impl Fn(&str) -> bool) -> String {
        let mut name = wanted.to_owned();
        let mut number = 1;
        while is_used(&name) || self.beside.is_some_and(|project| project.named(&name, kinds).next().is_some()) {
            number += 1;
            name = format!("{wanted}-{number}");
        }
        name
    }
}

/// A model, with what its file leaves open.
pub struct Subject {
    pub model: Model,
    pub shapes: Shapes,
    pub preprocessing: Option<Preprocessing>,
}

/// The dataset's recipe, and how the models use it.
pub struct Samples {
    pub name: String,
    pub data: Data,
    /// How many are scored, if not all.
    pub scored: Option<NonZeroU32>,
    /// How many calibrate, if any cell needs that.
    pub calibration: Option<u64>,
}

pub struct Recipes {
    /// The benchmark's.
    pub name: String,
    pub subjects: Vec<Subject>,
    pub samples: Option<Samples>,
    pub boards: Vec<Target>,
    pub cells: Cells,
}

impl Recipes {
    pub fn target(&self) -> String {
        format!("benchmark/{}", self.name)
    }

    /// What a reader of the figures must know, each said once with the models that it is about.
    pub fn notes(&self) -> Vec<String> {
        let mut about = indexmap::IndexMap::<&String, Vec<&str>>::new();
        for subject in &self.subjects {
            for note in subject.notes() {
                about.entry(note).or_default().push(&subject.model.name);
            }
        }
        let notes = about.into_iter().map(|(note, models)| {
            if models.len() == self.subjects.len() { note.clone() } else { format!("{}: {note}", models.join(", ")) }
        });
        notes.chain(self.cells.notes.iter().cloned()).collect()
    }

    /// One file of YAML. For the `recipes` folder of a `project`, paths within that project are relative.
    pub fn yaml(&self, project: Option<&Path>) -> Result<String> {
        let boards = self.boards.iter().filter(|board| project.is_none() || !board.is_overlay);
        let mut documents: Vec<Value> = boards.flat_map(|board| board.recipes.clone()).collect();
        if let Some(Samples { name, data, .. }) = &self.samples {
            let samples = written_path(&data.path, project);
            documents.push(json!({"kind": "dataset", "name": name, "format": data.format, "samples": samples}));
        }
        for subject in &self.subjects {
            if let Origin::Hub(hosted) = &subject.model.origin {
                documents.push(hosted.recipe(&subject.model.name));
            }
            documents.push(subject.recipe(self.samples.as_ref(), project));
        }
        documents.push(json!({
            "kind": "benchmark",
            "name": self.name,
            "description": Vec::from_iter(self.cells.notes.iter().cloned()).join(" "),
            "models": Vec::from_iter(self.subjects.iter().map(|subject| &subject.model.name)),
            "boards": Vec::from_iter(self.boards.iter().map(|board| &board.name)),
            "backends": self.cells.backends(),
            "matrix": self.cells.matrix(),
            // Six are the fewest that give an interval.
            "invocations": {"min": 6, "max": 10, "until": "5%"},
        }));
        Ok(documents.into_iter().map(document).collect::<Result<Vec<_>>>()?.join("---\n"))
    }
}

impl Subject {
    fn notes(&self) -> impl Iterator<Item = &String> {
        self.shapes.note.iter().chain(self.preprocessing.iter().flat_map(|preprocessing| &preprocessing.note))
    }

    fn recipe(&self, samples: Option<&Samples>, project: Option<&Path>) -> Value {
        let Model { name, origin, format, file } = &self.model;
        let notes = Vec::from_iter(self.notes().cloned()).join(" ");
        let mut recipe = json!({"kind": "model", "name": name, "description": notes});
        let place = literal(&match origin {
            Origin::Local(path) => written_path(path, project),
            Origin::Hub(hosted) => format!("source/{}:{}", hosted.source_name(name), hosted.file),
        });
        match format {
            Format::Onnx => recipe["onnx"] = json!(place),
            _ => recipe["files"] = json!({format.name(): place}),
        }
        if matches!(origin, Origin::Hub(_)) {
            recipe["precision"] = json!(file.precision);
        }
        recipe["matrix"] = json!(self.shapes.matrix());
        recipe["input"] = json!(self.inputs());
        if let Some(Samples { name, scored, calibration, .. }) = samples {
            recipe["calibration"] = json!(calibration.map(|count| json!({"dataset": name, "count": count})));
            recipe["accuracy"] = json!({"dataset": name, "count": scored});
        }
        recipe
    }

    /// An entry for each input of which there is something to say.
    fn inputs(&self) -> Vec<Value> {
        let mut entries = Vec::new();
        for input in &self.model.file.inputs {
            let shape = self.shapes.written(input);
            let preprocessing = self.preprocessing.as_ref().filter(|preprocessing| preprocessing.input == input.name);
            if shape.is_none() && preprocessing.is_none() {
                continue;
            }
            let mut entry = json!({"name": input.name, "shape": shape});
            if let Some(preprocessing) = preprocessing {
                preprocessing.add_to(&mut entry);
            }
            entries.push(entry);
        }
        entries
    }
}

fn written_path(path: &Path, project: Option<&Path>) -> String {
    match project.and_then(|root| path.strip_prefix(root).ok()) {
        Some(inside) => format!("../{}", inside.display()),
        None => path.display().to_string(),
    }
}

/// A template that gives exactly this text.
fn literal(text: &str) -> String {
    if is_template(text) { text.replace('{', "{{ '{' }}") } else { text.to_owned() }
}

/// One recipe as YAML, without the keys that have nothing to say.
pub fn document(mut recipe: Value) -> Result<String> {
    prune(&mut recipe);
    serde_saphyr::to_string(&Compact(&recipe)).context(|| "cannot write the recipe")
}

/// A value whose lists of numbers and names are each written on one line, as people write them.
struct Compact<'a>(&'a Value);

impl Serialize for Compact<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) if items.iter().all(|item| item.is_number() || item.as_str().is_some_and(is_name)) => {
                serde_saphyr::FlowSeq(items).serialize(serializer)
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(Compact)),
            Value::Object(map) => serializer.collect_map(map.iter().map(|(key, value)| (key, Compact(value)))),
            other => other.serialize(serializer),
        }
    }
}

fn prune(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(prune),
        Value::Object(map) => {
            map.values_mut().for_each(prune);
            // `adb: {}` is the only device.
            map.retain(|key, value| key == "adb" || ![json!(null), json!(""), json!([]), json!({})].contains(value));
        }
        _ => {}
    }
}
