//! `--data`: which format a path has, and how much of it calibrates. The catalog's scripts read the samples.

use super::models::{self, Model};
use boardrig_core::{Error, Result, text};
use boardrig_model::Format;
use boardrig_model::arrays::{self, Array};
use boardrig_recipe::DatasetFormat;
use std::path::{Path, PathBuf};

/// Fewer different samples are refused for calibration, and more rarely help.
const CALIBRATION: std::ops::RangeInclusive<u64> = 8..=100;
/// Calibration takes one sample in this many, so that most are left to score on.
const CALIBRATION_SHARE: u64 = 3;
/// Those that the catalog's `formats/files.py` takes for images.
const IMAGE_EXTENSIONS: &[&str] = &[
    "jpg", "jpeg", "jpe", "jfif", "png", "bmp", "webp", "tif", "tiff", "ppm", "pgm", "pnm", "gif", "avif", "jp2",
    "heic", "heif",
];

pub struct Data {
    pub path: PathBuf,
    pub format: DatasetFormat,
    /// Those of an `.npy` or `.npz` file.
    pub arrays: Vec<Array>,
}

impl Data {
    /// The data at this path, if it can feed all of the models.
    pub fn open(written: &Path, models: &[Model]) -> Result<Data> {
        let mut path = models::existing(written)?;
        let format = match extension(&path).as_str() {
            _ if path.is_dir() => DatasetFormat::Images,
            "npy" => DatasetFormat::Npy,
            "npz" => DatasetFormat::Npz,
            // It describes the folder that it is in.
            "yaml" | "yml" => {
                path.pop();
                DatasetFormat::Images
            }
            _ => DatasetFormat::Text,
        };
        let is_text = format == DatasetFormat::Text;
        if let Some(model) = models.iter().find(|model| (model.format == Format::Gguf) != is_text) {
            let help = match model.format {
                Format::Gguf => "a GGUF model is scored on a text file",
                _ => "give a folder of images, or tensors in an .npy or .npz file",
            };
            return Err(Error::usage(format!("{} cannot feed model {}", written.display(), model.name)).help(help));
        }
        let has_arrays = matches!(format, DatasetFormat::Npy | DatasetFormat::Npz);
        let arrays = if has_arrays { arrays::read(&path) } else { Vec::new() };
        if has_arrays && arrays.is_empty() {
            let error = Error::failed(format!("{} holds no NumPy array of numbers", written.display()));
            return Err(error.help("save the samples with `numpy.save` or `numpy.savez`, one sample a row"));
        }
        Ok(Data { path, format, arrays })
    }

    /// Whether its samples are pixels, which a float model wants scaled.
    pub fn has_pixels(&self) -> bool {
        let is_image = |array: &Array| array.element == "uint8" && array.sample.len() >= 2;
        self.format == DatasetFormat::Images || self.arrays.iter().any(is_image)
    }

    /// How many samples calibrate. They are left out of the score.
    pub fn calibration_count(&self) -> Result<u64> {
        let total = self.arrays.iter().map(|array| array.count).max().unwrap_or_else(|| count_images(&self.path));
        let least = *CALIBRATION.start();
        if total <= least {
            let samples = text::count(total as usize, "sample");
            let error = Error::usage(format!("{} has {samples}, too few to calibrate on", self.path.display()));
            return Err(error.help(format!("calibration takes at least {least}, and others are needed to score on")));
        }
        Ok((total / CALIBRATION_SHARE).clamp(least, *CALIBRATION.end()))
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Counts no further than makes a difference.
fn count_images(folder: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(folder).follow_links(true).min_depth(1).into_iter();
    let visible = entries.filter_entry(|entry| !entry.file_name().to_string_lossy().starts_with('.')).flatten();
    let images = visible.filter(|entry| IMAGE_EXTENSIONS.contains(&extension(entry.path()).as_str()));
    images.take((CALIBRATION.end() * CALIBRATION_SHARE) as usize).count() as u64
}
