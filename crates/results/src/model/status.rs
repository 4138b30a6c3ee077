//! How a task ended, and the flags that qualify its result.

use boardrig_core::{Class, Error};
use serde::{Deserialize, Serialize};

/// How a task ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Built,
    Cached,
    Measured,
    Invalid,
    Failed,
    #[default]
    Skipped,
    Unsupported,
    LabError,
    Cancelled,
}

impl Status {
    /// As JSON and the terminal write it.
    pub fn name(self) -> &'static str {
        match self {
            Status::Built => "built",
            Status::Cached => "cached",
            Status::Measured => "measured",
            Status::Invalid => "invalid",
            Status::Failed => "failed",
            Status::Skipped => "skipped",
            Status::Unsupported => "unsupported",
            Status::LabError => "lab-error",
            Status::Cancelled => "cancelled",
        }
    }

    /// The status of a task that ended with this error.
    pub fn of(error: &Error) -> Status {
        match error.class {
            Class::Cancelled => Status::Cancelled,
            Class::Lab => Status::LabError,
            Class::Usage | Class::Failed | Class::Gate => Status::Failed,
        }
    }
}

/// Something that a reader of a result must know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Flag {
    // Why a result is invalid.
    Throttled,
    Overheated,
    Rebooted,
    Undervoltage,
    /// Other programs took enough of the board to change it.
    Busy,
    /// It got steadily slower while it was measured.
    Unsteady,
    Implausible,
    // What it is.
    Emulated,
    Simulated,
    Estimated,
    Published,
    Unpinned,
    /// Made with a tool that is declared not to give the same bytes twice.
    Irreproducible,
}

impl Flag {
    /// As JSON and the terminal write it.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Whether a result with this flag is invalid.
    pub fn invalidates(self) -> bool {
        self <= Flag::Implausible
    }
}
