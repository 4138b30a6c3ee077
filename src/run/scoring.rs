//! Adds to a model's measurement what its conversion reported, and its scores against the float model.

use super::{Session, pins};
use crate::base::{Context, Error, Result};
use crate::metrics::accuracy::{self, Tensor};
use crate::plan::{Inference, Scoring, Work};
use crate::recipe::Better;
use crate::results::{Flag, Measurement, Metric};
use crate::store::{self, Entry, Files};
use std::path::Path;

/// What the conversion said of itself, which is known even if the board never answers.
pub fn add_conversion(session: &Session, scoring: &Scoring, measurement: &mut Measurement) -> Result<()> {
    let converted = session.products.get(scoring.conversion)?;
    if let (Work::Build(build), Some(action)) = (&session.plan.tasks[scoring.conversion].work, &converted.action) {
        for (name, mut metric) in pins::build_metrics(build, action) {
            // No compiler has timed a board.
            metric.flag = (metric.unit.as_deref() == Some("ms") || name == "fps").then_some(Flag::Estimated);
            measurement.metrics.entry(name).or_insert(metric);
        }
        action
            .facts
            .iter()
            .for_each(|(name, fact)| drop(measurement.facts.entry(name.clone()).or_insert_with(|| fact.clone())));
    }
    let size = Metric {
        value: converted.files.size() as f64,
        n: 1,
        unit: Some("B".to_owned()),
        better: Some(Better::Lower),
        ..Metric::default()
    };
    measurement.metrics.entry("model_bytes".to_owned()).or_insert(size);
    Ok(())
}

/// `inferred` is the folder with the board's outputs, if they come from the board.
pub fn add_scores(
    session: &Session,
    scoring: &Scoring,
    inferred: Option<&Path>,
    measurement: &mut Measurement,
) -> Result<()> {
    let files = |task| session.products.get(task).map(|product| &product.files);
    let (outputs, flag) = match (&scoring.outputs, inferred) {
        (Inference::Simulated(task), _) => (tensors(files(*task)?)?, Some(Flag::Simulated)),
        (Inference::OnBoard(_), Some(folder)) => (tensors(&store::scan(folder, None, &Default::default())?)?, None),
        (Inference::OnBoard(_), None) => return Ok(()),
    };
    let labels = array::<i64>(files(scoring.samples)?, "labels.npy")?.map(|(_, labels)| labels);
    let scores = accuracy::score(&outputs, &tensors(files(scoring.float)?)?, labels.as_deref())
        .map_err(|error| error.during("scoring"))?;
    if let Some(wanted) = scoring.metric.as_ref().filter(|wanted| scores.iter().all(|(name, _)| name != wanted)) {
        return Err(Error::failed(format!(
            "{wanted} cannot be scored: the model's output is not one list of enough class scores"
        )));
    }
    let scope = Some(scoring.dataset.clone().unwrap_or_else(|| "random inputs".to_owned()));
    for (name, estimate) in scores {
        let flag = flag.filter(|_| name != "float_top1");
        measurement.metrics.insert(
            name.to_owned(),
            Metric { better: Some(Better::Higher), scope: scope.clone(), flag, ..estimate.into() },
        );
    }
    Ok(())
}

/// `output0.npy`, `output1.npy` and so on.
fn tensors(files: &Files) -> Result<Vec<Tensor>> {
    let arrays = (0..).map_while(|index| array(files, &format!("output{index}.npy")).transpose());
    arrays.map(|array| array.map(|(shape, values)| Tensor { shape, values })).collect()
}

fn array<T: npyz::Deserialize>(files: &Files, name: &str) -> Result<Option<(Vec<u64>, Vec<T>)>> {
    let Some(item) = files.0.get(name).filter(|item| matches!(item.entry, Entry::File { .. })) else { return Ok(None) };
    let read = || {
        let file = npyz::NpyFile::new(std::io::BufReader::new(std::fs::File::open(&item.from)?))?;
        if file.order() != npyz::Order::C || file.len() > std::fs::metadata(&item.from)?.len() {
            return Err(std::io::Error::other("it is cut short, or not in C order"));
        }
        Ok(Some((file.shape().to_vec(), file.into_vec()?)))
    };
    read().context(|| format!("cannot read {name} as a NumPy array of {}", std::any::type_name::<T>()))
}
