//! How a running task is stopped, and how it tells the user what it is doing.
//!
//! Lower crates never print. They send a [`Notice`] through the [`TaskContext`], which masks its secrets first.

use super::{Cancel, Log};
use std::sync::Arc;

/// What a task tells the user while it runs.
#[derive(Clone, Debug)]
pub enum Notice {
    /// What the task is doing now. It replaces the previous status, and only a terminal shows it.
    Status(String),
    /// Progress of a transfer, in bytes.
    Transfer { done: u64, total: Option<u64> },
    /// A cell's latency in its first invocation, in ms. It is no result: nothing has checked it yet.
    FirstLatency(f64),
    /// A line that stays.
    Info(String),
    /// A line that stays, about something that the user should look into.
    Warning(String),
}

/// What any long work is given: its token, its log, and a way to reach the user.
#[derive(Clone)]
pub struct TaskContext {
    pub cancel: Cancel,
    pub log: Log,
    notify: Arc<dyn Fn(Notice) + Send + Sync>,
}

impl TaskContext {
    /// `notify` gets each notice, on the task's thread.
    pub fn new(cancel: Cancel, log: Log, notify: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        TaskContext { cancel, log, notify: Arc::new(notify) }
    }

    /// One that can be cancelled, and that nobody watches.
    pub fn quiet(cancel: &Cancel) -> Self {
        TaskContext::new(cancel.clone(), Log::default(), |_| {})
    }

    /// The same context for clean-up, which has to finish even after Ctrl-C.
    pub fn uncancellable(&self) -> Self {
        TaskContext { cancel: Cancel::default(), ..self.clone() }
    }

    /// Sends a [`Notice::Status`].
    pub fn status(&self, text: impl AsRef<str>) {
        (self.notify)(Notice::Status(self.log.mask(text.as_ref())));
    }

    /// Sends a [`Notice::Transfer`].
    pub fn transfer(&self, done: u64, total: Option<u64>) {
        (self.notify)(Notice::Transfer { done, total });
    }

    /// Sends a [`Notice::FirstLatency`].
    pub fn first_latency(&self, ms: f64) {
        (self.notify)(Notice::FirstLatency(ms));
    }

    /// Sends a [`Notice::Info`].
    pub fn info(&self, text: impl AsRef<str>) {
        (self.notify)(Notice::Info(self.log.mask(text.as_ref())));
    }

    /// Sends a [`Notice::Warning`].
    pub fn warn(&self, text: impl AsRef<str>) {
        (self.notify)(Notice::Warning(self.log.mask(text.as_ref())));
    }
}

/// A context that nobody watches.
impl Default for TaskContext {
    fn default() -> Self {
        TaskContext::quiet(&Cancel::default())
    }
}
