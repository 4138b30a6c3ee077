//! The one error type. Its class decides a task's status and the process's exit code.
//!
//! An [`Error`] is a message for the user, perhaps with help and a place in a recipe. Code that has to react to one
//! looks at its [`Class`] and [`Cause`], never at the message. [`Context`] brings in the errors of libraries.

use super::Span;
use std::{fmt, time::Duration};

/// The result of anything in boardrig that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Who is to blame. When a run has several errors, the smallest class gives the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Cancelled,
    /// The command line, a recipe or the lock is wrong.
    Usage,
    /// The work itself failed.
    Failed,
    /// The work finished, and its result is not acceptable.
    Gate,
    /// A board, the container engine or the network failed.
    Lab,
}

impl Class {
    /// `None` for success.
    pub fn of_exit(exit: u8) -> Option<Class> {
        let all = [Class::Cancelled, Class::Usage, Class::Failed, Class::Gate, Class::Lab];
        all.into_iter().find(|class| class.exit_code() == exit)
    }

    /// The documented exit status.
    pub fn exit_code(self) -> u8 {
        match self {
            Class::Cancelled => 130,
            Class::Usage => 2,
            Class::Failed => 1,
            Class::Gate => 3,
            Class::Lab => 4,
        }
    }
}

/// What a caller may need to tell apart within a class.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The work took longer than its `timeout`.
    Timeout,
    /// What was asked for does not exist.
    Missing,
    /// The credentials do not allow it.
    Denied,
    /// Another try may succeed, though not before `retry_after`.
    Transient { retry_after: Duration },
}

/// A failure, as the user will read it.
#[derive(Clone, Debug)]
pub struct Error {
    pub class: Class,
    pub cause: Option<Cause>,
    pub message: String,
    /// What to do next.
    pub help: Option<String>,
    /// The place in a recipe that is at fault.
    pub span: Option<Span>,
}

impl Error {
    /// An error with only a message.
    pub fn new(class: Class, message: impl Into<String>) -> Self {
        Error { class, cause: None, message: message.into(), help: None, span: None }
    }

    /// The command line, a recipe or the lock is wrong.
    pub fn usage(message: impl Into<String>) -> Self {
        Error::new(Class::Usage, message)
    }

    /// The work itself failed.
    pub fn failed(message: impl Into<String>) -> Self {
        Error::new(Class::Failed, message)
    }

    /// A board, the container engine or the network failed.
    pub fn lab(message: impl Into<String>) -> Self {
        Error::new(Class::Lab, message)
    }

    /// The work was stopped by a signal, or by another task's failure.
    pub fn cancelled() -> Self {
        Error::new(Class::Cancelled, "cancelled before it finished")
    }

    /// What a panic becomes, once it has been printed.
    pub fn crashed() -> Self {
        Error::failed("boardrig itself crashed in this task").help("please report it, with the message above")
    }

    /// A library's error, with its chain of causes.
    pub fn of(cause: &(dyn std::error::Error + 'static)) -> Error {
        let io = cause.downcast_ref::<std::io::Error>();
        let ours = cause.downcast_ref::<Error>().or_else(|| io?.get_ref()?.downcast_ref());
        if let Some(ours) = ours {
            return ours.clone();
        }
        let mut chain: Vec<String> =
            std::iter::successors(Some(cause), |e| e.source()).map(|e| e.to_string()).collect();
        chain.dedup_by(|inner, outer| outer.contains(inner.as_str()));
        let error = Error::failed(chain.join(": "));
        match io.map(std::io::Error::kind) {
            Some(std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded) => {
                error.help("the disk is full: free some space, for example with `boardrig gc`, and run again")
            }
            _ => error,
        }
    }

    /// Says what to do next.
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Says what to do next, unless the error already does.
    pub fn or_help(mut self, help: impl Into<String>) -> Self {
        self.help.get_or_insert_with(|| help.into());
        self
    }

    /// Points at a recipe, unless the error already has a more precise place.
    pub fn at(mut self, span: &Span) -> Self {
        self.span.get_or_insert_with(|| span.clone());
        self
    }

    /// Sets the cause, for callers that have to tell it apart.
    pub fn because(mut self, cause: impl Into<Option<Cause>>) -> Self {
        self.cause = cause.into();
        self
    }

    /// Marks it as worth another try.
    pub fn transient(self) -> Self {
        self.because(Cause::Transient { retry_after: Duration::ZERO })
    }

    /// Whether it has this cause.
    pub fn is(&self, cause: Cause) -> bool {
        self.cause == Some(cause)
    }

    /// The message without the output that may follow it.
    pub fn first_line(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }

    /// Puts the blame elsewhere.
    pub fn with_class(mut self, class: Class) -> Self {
        self.class = class;
        self
    }

    /// Puts what was being done in front of the message.
    pub fn during(mut self, action: impl fmt::Display) -> Self {
        self.message = format!("{action}: {}", self.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns a library's error into a failure that says what was being done, followed by the chain of causes.
pub trait Context<T> {
    /// `action` is called only on failure, and reads like `cannot open FILE`.
    fn context<S: fmt::Display>(self, action: impl FnOnce() -> S) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn context<S: fmt::Display>(self, action: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|cause| Error::of(&cause).during(action()))
    }
}
