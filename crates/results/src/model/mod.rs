//! The types of a result, from the outside in.
//!
//! A `Run` has one `Measurement` for each cell. A measurement holds `Metric`s, the board's `Conditions` while they were
//! taken, and a `Judgement`, which is a list of `Finding`s. All are data: `wording` makes the sentences.

mod bisection;
mod commits;
mod conditions;
mod finding;
mod judgement;
mod measurement;
mod metric;
mod run;
mod status;

pub use bisection::{Bisection, Culprit, Step};
pub use commits::{Commit, CommitRange};
pub use conditions::{Conditions, Quantity, Series};
pub use finding::{Category, Cause, Finding, Movement, Unmet};
pub use judgement::{Attempt, Change, Judgement, Verdict};
pub use measurement::{BoardInfo, Failure, Measurement, Provenance};
pub use metric::{Invocation, Metric};
pub use run::Run;
pub use status::{Flag, Status};
