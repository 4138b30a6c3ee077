//! Asks for everything that a project defines, including recipes that no target uses yet.

use super::model::sample_axes;
use super::planner::{Planned, Planner, Reported};
use boardrig_recipe::{Backend, Body, Cell, Dataset, Model, Parser, Recipe, ShortOr, Text, Toolchain};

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
                self.check_names::<boardrig_recipe::Image>(device.image());
            }
            Body::BoardType(board_type) => {
                self.check_names::<Backend>(&board_type.backends);
                self.check_names::<boardrig_recipe::Image>(&board_type.image);
            }
            Body::Backend(backend) => self.check_backend(backend),
            Body::Model(model) => self.check_model(recipe, model),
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
        let builds = [&backend.prepare, &backend.convert, &backend.simulate, &backend.pack].into_iter().flatten();
        self.check_names::<Toolchain>(
            builds.clone().filter_map(|stage| stage.toolchain.as_ref()).chain(&backend.toolchain),
        );
        let runners = [&backend.time, &backend.infer].into_iter().flatten().map(|runner| &runner.parse);
        self.check_names::<Parser>(builds.map(|stage| &stage.parse).chain(runners).filter_map(|parse| match parse {
            Some(ShortOr::Short(name)) => Some(name),
            _ => None,
        }));
    }

    fn check_model(&mut self, recipe: &'p Recipe, model: &Model) {
        for file in model.onnx.iter().chain(model.files.values()) {
            let _ = self.bind(file, &Cell::default());
        }
        for samples in [&model.calibration, &model.accuracy].into_iter().flatten() {
            if self.named::<Dataset>(&samples.dataset).is_ok() {
                self.stage(recipe, "samples", &sample_axes(Some(&samples.dataset), samples.count), &Cell::default());
            }
        }
        for (name, options) in model.variants.values().chain([&model.options]).flatten() {
            if let Ok((_, backend)) = self.named::<Backend>(&Text { value: name.clone(), span: options.span.clone() }) {
                let _ = self.check_options(name, backend, options);
            }
        }
    }
}
