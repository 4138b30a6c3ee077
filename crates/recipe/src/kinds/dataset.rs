//! `kind: dataset`. The catalog's scripts read the formats; this only says where the files are.

use crate::Text;
use boardrig_core::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Samples, and perhaps their labels, for calibrating and scoring models.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dataset {
    /// How the samples and labels are stored.
    pub format: DatasetFormat,
    /// The samples' folder or file, as a path or a reference.
    pub samples: Text,
    /// The labels' file or folder, as a path or a reference. `csv` and `coco` need it.
    pub labels: Option<Text>,
    /// A text file of class names, one a line, in the model's order.
    pub classes: Option<Text>,
    /// The terms under which the data may be used.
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
