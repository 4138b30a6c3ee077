//! Asks for everything that a project defines, including recipes that no target uses yet.

use super::model::{Reads, Variant, sample_axes};
use super::planner::{Planned, Planner, Reported};
use boardrig_model::Stated;
use boardrig_recipe::{Backend, Body, Model, Parser, Recipe, ShortOr, Text, Toolchain};

impl<'p> Planner<'p> {
    /// Asks for all of the project's own recipes, as `check` and `lock` do.
    pub fn everything(&mut self) {
        if !self.project.settings.default.is_empty() {
            self.targets(&[]);
        }
        for recipe in self.project.own_recipes() {
            let _ = self.check(recipe);
        }
    }

    fn check(&mut self, recipe: &'p Recipe) -> Planned<()> {
        match recipe.body.as_ref().ok_or(Reported)? {
            Body::Board(_) => {
                let device = self.device(recipe)?;
                self.check_image(device.image())?;
            }
            Body::BoardType(board_type) => {
                self.check_names::<Backend>(&board_type.backends);
                self.check_image(board_type.image.as_ref())?;
            }
            Body::Backend(backend) => self.check_backend(backend),
            Body::Model(model) => self.check_model(recipe, model)?,
            Body::Parser(_) | Body::Report(_) => {}
            _ => drop(self.whole(recipe)?),
        }
        Ok(())
    }

    fn check_names<'a, T: boardrig_recipe::Typed + 'p>(&mut self, names: impl IntoIterator<Item = &'a Text>) {
        for name in names.into_iter().filter(|name| !boardrig_recipe::is_template(name)) {
            let _ = self.named::<T>(name);
        }
    }

    /// Its scripts need a model to render, and are checked with each benchmark that uses them.
    fn check_backend(&mut self, backend: &Backend) {
        let builds = backend.steps();
        self.check_names::<Toolchain>(
            builds.clone().filter_map(|stage| stage.toolchain.as_ref()).chain(&backend.toolchain),
        );
        let runners = backend.runners().map(|runner| &runner.parse);
        self.check_names::<Parser>(builds.map(|stage| &stage.parse).chain(runners).filter_map(|parse| match parse {
            Some(ShortOr::Short(name)) => Some(name),
            _ => None,
        }));
    }

    fn check_model(&mut self, recipe: &'p Recipe, model: &'p Model) -> Planned<()> {
        for (name, options) in model.variants.values().map(|variant| &variant.options).chain([&model.options]).flatten()
        {
            if let Ok((_, backend)) = self.named::<Backend>(&Text { value: name.clone(), span: options.span.clone() }) {
                let _ = self.check_options(name, backend, options);
            }
        }
        for cell in self.model_matrix(recipe, model)? {
            let _ = self.check_variant(&self.variant(recipe, model, cell, None));
        }
        Ok(())
    }

    /// What reads an axis that the model leaves to its benchmarks is checked with each of those.
    fn check_variant(&mut self, variant: &Variant<'p>) -> Planned<()> {
        let model = variant.model;
        if Reads::of_file(self.project, model).needs_more_than(&variant.cell) {
            return Ok(());
        }
        for file in model.onnx.iter().chain(model.files.values()) {
            let _ = self.note(variant.scope().text(file)).and_then(|file| self.bind(&file, &variant.cell));
        }
        self.note(
            Stated::new(&variant.recipe.name, model, &variant.scope()).and_then(|stated| stated.without_file("")),
        )?;
        for samples in [&model.calibration, &model.accuracy].into_iter().flatten() {
            if !Reads::of_samples(Some(samples)).needs_more_than(&variant.cell)
                && let Ok((dataset, count)) = self.samples(variant, samples)
            {
                self.stage(variant, "samples", &sample_axes(Some(&dataset), count));
            }
        }
        Ok(())
    }
}
