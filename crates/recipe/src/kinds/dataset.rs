//! `kind: dataset`. The catalog's scripts read the formats; this only says where the files are.

use crate::Text;
use boardrig_core::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Samples, and perhaps their labels, for calibrating and scoring models.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dataset {
    /// How the data is stored. `images` is a folder whose labels are detected, while `yolo`, `voc`, `coco` and `csv`
    /// name the labels' format. `npy` is a NumPy array with one sample a row, `npz` has an array under each input's
    /// name (4 GiB in all), `idx` is MNIST's format, and `text` is a file or a folder of text for a language model.
    pub format: DatasetFormat,
    /// The samples' folder or file, as a path or a reference. If a path names `images/` or `JPEGImages/`, labels are
    /// taken from `labels/` or `Annotations/` beside it. A reference must name the folder that holds both.
    pub samples: Text,
    /// The labels, as a path or a reference: an instances JSON for `coco`, a list of file names and classes for `csv`
    /// (with more columns, head the classes `label`), a folder for `yolo` and `voc`, or an array of class numbers,
    /// names or one-hot rows. Only `csv` and `coco` need it. An `npz` file may hold its own, as `labels`, `label`, `y`,
    /// `target` or `targets`.
    pub labels: Option<Text>,
    /// A text file with one class name a line, or a `data.yaml`, in the model's order. By default a `classes.txt`,
    /// `labels.txt`, `obj.names` or `data.yaml` in the dataset gives the order. Without any, names are numbered
    /// alphabetically, and COCO's categories by id.
    pub classes: Option<Text>,
    /// The terms under which the data may be used. The report shows them.
    pub licence: Option<String>,
}

/// How a dataset is stored.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DatasetFormat {
    Images,
    Csv,
    Coco,
    Idx,
    Npy,
    Npz,
    Yolo,
    Voc,
    Text,
}

impl Dataset {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        let needed = match self.format {
            DatasetFormat::Csv => "name the list of files and labels there, and the images' folder under `samples`",
            DatasetFormat::Coco => "name the instances JSON there, and the images' folder under `samples`",
            _ => return,
        };
        if self.labels.is_none() {
            errors.push(name.error(format!("dataset `{}` has no `labels`", name.value)).help(needed));
        }
    }
}
