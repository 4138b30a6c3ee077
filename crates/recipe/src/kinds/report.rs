//! `kind: report`: which files a report has, and what they show. The `report` crate writes them.

use crate::{Text, is_name};
use boardrig_core::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The files that show the results of a run.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Report {
    /// The report's title.
    pub title: Option<String>,
    /// The kinds of file to write. By default, all of them.
    pub formats: Vec<ReportFormat>,
    /// The sections of the HTML report, in order. The verdict always comes first. By default, all of them.
    pub sections: Vec<Section>,
    /// What cells are compared by, where they have it. By default `latency_ms`.
    pub metric: String,
    /// The axes along which cells compete. Any other axis changes the work, so cells are not ranked across it. By
    /// default `board`, `backend`, `precision` and `variant`.
    pub rank_across: Vec<String>,
    /// How many runs the history goes back. By default 365.
    pub history: usize,
    /// Whether imported published figures are shown beside the measured ones. By default they are.
    pub published: bool,
    /// Further files, by name, and the minijinja template of each. Values are escaped for the file's type: `.html`,
    /// `.xml`, `.svg`, `.md`, `.csv` or `.json`.
    pub templates: BTreeMap<String, Text>,
}

/// A kind of file that a report can have.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReportFormat {
    Html,
    Markdown,
    Junit,
    Csv,
    Json,
    Svg,
}

/// A part of the HTML report.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Section {
    Comparison,
    Latency,
    Thermal,
    Accuracy,
    History,
    Lab,
    Results,
}

impl Default for Report {
    fn default() -> Self {
        use {ReportFormat::*, Section::*};
        Report {
            title: None,
            formats: vec![Html, Markdown, Junit, Csv, Json, Svg],
            sections: vec![Comparison, Latency, Thermal, Accuracy, History, Lab, Results],
            metric: "latency_ms".to_owned(),
            rank_across: ["board", "backend", "precision", "variant"].map(String::from).into(),
            history: 365,
            published: true,
            templates: BTreeMap::new(),
        }
    }
}

impl Report {
    pub(super) fn check(&self, _name: &Text, errors: &mut Vec<Error>) {
        for (name, template) in &self.templates {
            if !is_name(name) {
                let error = template.error(format!("`{name}` is not a file name"));
                errors.push(error.help("write one like `summary.html`"));
            }
            errors.extend(template.existing_path().err());
        }
    }
}
