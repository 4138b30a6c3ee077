//! A dataset's task, which gathers its samples, labels and class names for the scripts that read them.

use super::Work;
use super::planner::{Planned, Planner};
use boardrig_recipe::{Cell, Dataset, DatasetFormat, Text};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The folders in which YOLO and Pascal VOC keep images, each with the folder beside it that has their labels.
const LABEL_FOLDERS: [(&str, &str); 2] = [("images", "labels"), ("JPEGImages", "Annotations")];

impl Planner<'_> {
    pub(super) fn lower_dataset(&mut self, dataset: &Dataset, cell: &Cell) -> Planned<Work> {
        let mut inputs = BTreeMap::from([("samples".to_owned(), dataset.samples.clone())]);
        let labels = dataset.labels.clone().or_else(|| labels_beside(dataset));
        inputs.extend(labels.map(|labels| ("labels".to_owned(), labels)));
        inputs.extend(dataset.classes.clone().map(|classes| ("classes".to_owned(), classes)));
        Ok(Work::Collect(self.bind_all(&inputs, cell)?))
    }
}

/// The labels of a `samples` such as `set/images/val`, which lie outside it. Scripts see only what is gathered, and
/// would score the images as if they had none.
fn labels_beside(dataset: &Dataset) -> Option<Text> {
    if !matches!(dataset.format, DatasetFormat::Images | DatasetFormat::Yolo | DatasetFormat::Voc) {
        return None;
    }
    let samples = dataset.samples.path().ok()?.canonicalize().ok()?;
    let labels = label_folder(&samples).filter(|folder| folder.is_dir())?;
    Some(Text { value: labels.to_str()?.to_owned(), span: dataset.samples.span.clone() })
}

/// The images' folder may be the last part of the path, or have a split below it.
fn label_folder(samples: &Path) -> Option<PathBuf> {
    for images in samples.ancestors().take(2) {
        let name = images.file_name()?;
        if let Some((_, labels)) = LABEL_FOLDERS.iter().find(|(known, _)| name.eq_ignore_ascii_case(known)) {
            return Some(images.with_file_name(labels).join(samples.strip_prefix(images).ok()?));
        }
    }
    None
}
