//! What every other crate needs, and what knows nothing of recipes, builds or boards.
//!
//! Work runs with a [`TaskContext`]: a [`Cancel`] token to watch, a [`Log`] that masks secrets, and a way to tell the
//! user. It fails with an [`Error`], whose [`Class`] gives the exit code. Content is named by its [`Digest`].
//!
//! The modules wrap the outside world so that every wait can be cancelled and a crash leaves nothing half done:
//! [`fs`] for files and locks, [`process`] for child processes, [`stream`] and [`untar`] for archives, and [`http`]
//! with [`Retry`] for servers.

mod cancel;
mod digest;
mod error;
pub mod fs;
pub mod http;
mod log;
mod mask;
pub mod parallel;
pub mod process;
mod retry;
mod span;
pub mod stream;
mod task_context;
pub mod text;
pub mod units;
pub mod untar;
mod wait;

pub use cancel::Cancel;
pub use digest::{Digest, HashingWriter};
pub use error::{Cause, Class, Context, Error, Result};
pub use log::Log;
pub use retry::Retry;
pub use span::{MovedPath, SourceFile, Span, StandIns};
pub use task_context::{Notice, TaskContext};
pub use wait::{wait, wait_timeout};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// 2020-01-01, the time that reproducible tools put into their outputs.
pub const SOURCE_DATE_EPOCH: u64 = 1_577_836_800;

/// Locks a mutex even if a holder panicked: that panic is already reported as its task's failure.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
