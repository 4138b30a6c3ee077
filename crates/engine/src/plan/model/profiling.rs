//! The stages that say what each layer of a conversion does. Each leaves a `layers.json`, but for the raw `trace`.
//!
//! - `analyse`: the vendor's own table;
//! - `sensitivity`: each layer's effect on the output, by the reference backend;
//! - `trace`: the runtime's times, on a board and never cached, and `read-trace`, which names their layers.

use super::super::planner::{Planned, Planner, Reported};
use super::super::scoring::Subject;
use super::super::{Build, Input, Task, TaskIndex, Work};
use super::cells::{PARAMS_AXIS, SAMPLE_AXES, STAGE_AXIS};
use super::{CONVERSION_AXES, Variant, beside, only, sample_axes};
use boardrig_model::Format;
use boardrig_recipe::{Backend, Cell, Kind};
use std::num::NonZeroU32;

pub(super) const ANALYSE: &str = "analyse";
pub(super) const SENSITIVITY: &str = "sensitivity";
pub(super) const TRACE: &str = "trace";
pub(super) const READ_TRACE: &str = "read-trace";

impl Task<'_> {
    /// Whether it holds times that are measured anew whenever a plan has it.
    pub fn is_traced(&self) -> bool {
        let stage = self.axes.get(STAGE_AXIS).map(String::as_str);
        self.recipe.kind == Kind::Model && matches!(stage, Some(TRACE | READ_TRACE))
    }
}

impl<'p> Planner<'p> {
    /// The vendor's table for these samples, if the backend has one.
    pub(in crate::plan) fn analysis(
        &mut self,
        of: &Variant<'p>,
        backend: &Backend,
        samples: &Cell,
    ) -> Option<TaskIndex> {
        let step = backend.analyse.as_ref()?;
        Some(self.after_conversion(ANALYSE, Some(step), of, backend, samples))
    }

    /// Each layer's effect on the output for these samples, if there is a float ONNX model to round.
    pub(in crate::plan) fn sensitivity(
        &mut self,
        of: &Variant<'p>,
        backend: &Backend,
        samples: &Cell,
    ) -> Planned<Option<TaskIndex>> {
        let (_, reference) = self.reference(of)?;
        if reference.sensitivity.is_none() || of.model.onnx.is_none() || !self.is_quantising(of, backend) {
            return Ok(None);
        }
        Ok(Some(self.after_conversion(SENSITIVITY, None, of, backend, samples)))
    }

    /// The layers' times on the board of a benchmark's cell, if the backend can measure them.
    pub(in crate::plan) fn layer_times(&mut self, of: &Variant<'p>, backend: &Backend) -> Option<TaskIndex> {
        if backend.trace.is_none() || backend.read_trace.is_none() {
            return None;
        }
        Some(self.traced(READ_TRACE, of))
    }

    /// A trace runs as its cell is timed, so it has all of that cell's axes.
    fn traced(&mut self, stage: &str, of: &Variant<'p>) -> TaskIndex {
        let mut cell = of.whole_cell(stage);
        if let Some((benchmark, _)) = of.benchmark {
            cell = cell.with(PARAMS_AXIS, &benchmark.name);
        }
        self.want(of.recipe, &cell)
    }

    pub(super) fn lower_sensitivity(&mut self, of: &Variant<'p>, cell: &Cell) -> Planned<Work> {
        let (_, backend) = self.backend(of)?;
        let mut in_float = of.clone();
        in_float.cell.0.retain(|axis, _| !CONVERSION_AXES.contains(&axis.as_str()));
        let (owner, reference) = self.reference(of)?;
        let step = reference.sensitivity.as_ref().ok_or_else(|| self.missing(owner, SENSITIVITY, "add that stage"))?;
        let mut setting =
            self.backend_setting(&in_float, &in_float.pairing(self.project, reference).step(Some(step)))?;
        self.describe_dataset(of.recipe, cell, &mut setting)?;
        setting.inputs.insert("model".to_owned(), self.described_input(of, Format::Onnx));
        setting.inputs.insert("converted".to_owned(), Input::of(self.conversion(of, backend)));
        for stage in ["samples", "float"] {
            setting.inputs.insert(stage.to_owned(), Input::of(self.stage(of, stage, &only(cell, &SAMPLE_AXES))));
        }
        if let Some(calibration) = self.calibration(of, backend)? {
            setting.inputs.insert("calibration".to_owned(), Input::of(calibration));
        }
        Ok(Work::Build(Box::new(self.build(step, setting)?)))
    }

    pub(super) fn lower_trace(&mut self, of: &Variant<'p>) -> Planned<Work> {
        let (owner, backend) = self.backend(of)?;
        let trace = backend.trace.as_ref().ok_or_else(|| self.missing(owner, TRACE, "add that stage"))?;
        let (Some((recipe, benchmark)), Some(board)) = (of.benchmark, of.cell.get("board")) else {
            let error = boardrig_core::Error::usage("a trace belongs to a benchmark's cell");
            return Err(self.report(error.help("`boardrig profile CELL` makes one")));
        };
        let entry = self.board_entry(&beside(recipe, board), &benchmark.labels)?;
        let mut setting = self.backend_setting(of, &of.pairing(self.project, backend).runner(Some(trace)))?;
        setting.scope = entry.add_to(setting.scope);
        let subject = Subject { benchmark, variant: of.clone(), backend, setting, is_simulated: false };
        let (dataset, _) = self.dataset(&subject)?;
        let sample = sample_axes(dataset.as_ref(), Some(NonZeroU32::MIN));
        let float = self.stage(of, "float", &sample);
        let mut command = self.on_board(&subject, trace, Some((sample, float)))?;
        self.provision(&mut command, &entry, Some(benchmark), &of.cell)?;
        Ok(Work::Build(Box::new(Build::uncached_on_board(command, entry))))
    }

    pub(super) fn lower_read_trace(&mut self, of: &Variant<'p>) -> Planned<Work> {
        let (owner, backend) = self.backend(of)?;
        let step = backend.read_trace.as_ref().ok_or_else(|| self.missing(owner, "read_trace", "add that stage"))?;
        let mut setting = self.backend_setting(of, &of.pairing(self.project, backend).step(Some(step)))?;
        setting.inputs.insert("model".to_owned(), self.model_input(of, backend)?.ok_or(Reported)?);
        setting.inputs.insert("converted".to_owned(), Input::of(self.conversion(of, backend)));
        setting.inputs.insert(TRACE.to_owned(), Input::of(self.traced(TRACE, of)));
        Ok(Work::Build(Box::new(self.build(step, setting)?)))
    }
}
