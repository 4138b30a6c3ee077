//! Lowers an image, and finds the one cell of it that a board is to run.

use super::planner::{Planned, Planner, Reported};
use super::{TaskIndex, Work};
use boardrig_core::{Error, Result, text};
use boardrig_recipe::{Axes, Cell, Image, Kind, Recipe, Reference, Text, task_id};
use std::sync::Arc;

impl<'p> Planner<'p> {
    pub(super) fn lower_image(&mut self, recipe: &'p Recipe, image: &Arc<Image>, cell: &Cell) -> Planned<Work> {
        let image = match image.rendered {
            None => image.clone(),
            Some(_) if recipe.damaged => return Err(Reported),
            Some(_) => Arc::new(Image::of_cell(recipe, cell).map_err(|errors| {
                for error in errors {
                    self.report(error.during(task_id(recipe.kind, &recipe.name, &cell.axes())));
                }
                Reported
            })?),
        };
        let inputs = self.bind_all(&image.inputs(), cell)?;
        Ok(Work::Image(image, inputs))
    }

    /// The task of the image that a board's or a benchmark's `image` names. Its open axes follow the `consumer`.
    pub(super) fn want_image(&mut self, written: &Text, consumer: &Cell) -> Planned<TaskIndex> {
        let (recipe, axes) = self.note(self.find_image(written))?;
        let selection = self.select(recipe, &axes, consumer, Some(&written.span))?;
        if let [cell] = &selection.cells[..] {
            return Ok(self.want(recipe, cell));
        }
        let cells = text::list(selection.cells.iter().map(|cell| task_id(recipe.kind, &recipe.name, &cell.axes())));
        let error = written.error(format!("`{}` stands for several images, and a board runs one", written.value));
        Err(self.report(error.help(format!("name one of: {cells}"))))
    }

    /// Checks that an `image` which no benchmark may use yet names something. A template needs a benchmark's cell.
    pub(super) fn check_image(&mut self, written: Option<&Text>) -> Planned<()> {
        let Some(written) = written.filter(|written| !boardrig_recipe::is_template(written)) else { return Ok(()) };
        let (recipe, axes) = self.note(self.find_image(written))?;
        self.uses(recipe);
        self.select(recipe, &axes, &Cell::default(), Some(&written.span)).map(drop)
    }

    fn find_image(&self, written: &Text) -> Result<(&'p Recipe, Axes)> {
        let reference = Reference::parse(written).map_err(|error| error.at(&written.span))?;
        if reference.file.is_some() || reference.kind.is_some_and(|kind| kind != Kind::Image) {
            let error = Error::usage(format!("`{}` is not an image", written.value)).at(&written.span);
            return Err(error.help("write `NAME`, or `NAME[axis=value]` for a cell"));
        }
        Ok((self.project.find(&reference.name, &[Kind::Image], Some(&written.span))?, reference.axes))
    }
}
