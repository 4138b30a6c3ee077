//! Classifies the engine's errors, once, where they arrive.
//!
//! The API gives status 404 for what does not exist, but 500 for nearly all else, and no status for an error within a
//! stream. So most reasons can only be told by the engine's words. This is the one file that knows those words; the
//! rest of the module matches on a `Reason`.

use super::Engine;
use boardrig_core::{Class, Error};
use bollard::errors::Error as ApiError;
use std::io;

/// A request of the client, which is sent once it is awaited.
pub trait Request<T>: Future<Output = Result<T, ApiError>> {}
impl<T, F: Future<Output = Result<T, ApiError>>> Request<T> for F {}

/// A request's answer, with its error classified.
pub type Reply<T> = Result<T, RequestError>;

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    /// The connection broke, or the wait for the answer ended.
    NoAnswer,
    /// There is no such image, container or path.
    NotFound,
    DiskFull,
    /// The engine cannot see a folder that it is asked to mount.
    MountSourceMissing,
    /// The image has no `/bin/sh`.
    NoShell,
    /// The registry has no such tag or digest.
    UnknownManifest,
    /// The registry answered, and refused for another reason.
    RegistryRefused,
    Other,
}

/// Docker's, Podman's and registries' words for each reason. The first match counts.
const PHRASES: [(Reason, &[&str]); 6] = [
    (Reason::DiskFull, &["no space left"]),
    (Reason::MountSourceMissing, &["bind source path", "statfs /"]),
    (Reason::NoShell, &["\"/bin/sh\""]),
    (Reason::UnknownManifest, &["manifest unknown"]),
    (Reason::RegistryRefused, &["denied", "unauthorized", "no basic auth"]),
    (Reason::RegistryRefused, &["not found", "name unknown", "no matching manifest"]),
];

fn reason(status: Option<u16>, message: &str) -> Reason {
    let worded = PHRASES.iter().find(|(_, phrases)| phrases.iter().any(|phrase| message.contains(phrase)));
    match worded.map_or(Reason::Other, |(reason, _)| *reason) {
        Reason::RegistryRefused | Reason::Other if status == Some(404) => Reason::NotFound,
        reason => reason,
    }
}

/// A failed request: the error to show, and the reason to decide by.
pub struct RequestError {
    pub reason: Reason,
    pub error: Error,
}

impl From<Error> for RequestError {
    fn from(error: Error) -> Self {
        RequestError { reason: Reason::NoAnswer, error }
    }
}

impl Engine {
    /// What the engine refuses is the step's failure; an engine that does not answer is the lab's.
    pub(super) fn classify(&self, action: &str, cause: ApiError) -> RequestError {
        let (status, message) = match cause {
            ApiError::DockerResponseServerError { status_code, message } => (Some(status_code), message),
            ApiError::DockerStreamError { error } => (None, error),
            cause => return self.lost(&format!("cannot {action}: the request failed: {}", Error::of(&cause))).into(),
        };
        let reason = reason(status, &message);
        let mut error = Error::failed(format!("cannot {action}: {}", message.trim()));
        if reason == Reason::DiskFull {
            error = error.help("the engine's disk is full: free some, for example with `docker system prune`");
        }
        RequestError { reason, error }
    }
}

/// The error for a first request that got no answer.
pub fn unreachable(address: &str, cause: &(dyn std::error::Error + 'static)) -> Error {
    let causes = std::iter::successors(Some(cause), |cause| cause.source());
    let help = match causes.filter_map(|cause| cause.downcast_ref()).map(io::Error::kind).last() {
        Some(io::ErrorKind::PermissionDenied) => "join the group that owns the socket, or use a rootless engine",
        _ => "start Docker or Podman's socket, or point DOCKER_HOST at an engine",
    };
    let action = format!("cannot reach the container engine at {address}: the request failed");
    Error::of(cause).during(action).with_class(Class::Lab).help(help)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_comes_from_the_status_unless_the_words_say_more() {
        for (status, message, expected) in [
            (Some(404), "No such container: a", Reason::NotFound),
            (Some(404), "pull access denied for statfs, repository does not exist", Reason::NotFound),
            (Some(404), "manifest for a:1 not found: manifest unknown", Reason::UnknownManifest),
            (Some(500), "unauthorized: authentication required", Reason::RegistryRefused),
            (Some(400), "bind source path does not exist: /a", Reason::MountSourceMissing),
            (Some(500), "statfs /a: permission denied", Reason::MountSourceMissing),
            (Some(400), "exec: \"/bin/sh\": executable file not found", Reason::NoShell),
            (None, "write /var/lib/docker/a: no space left on device", Reason::DiskFull),
            (Some(500), "dial tcp: connection refused", Reason::Other),
        ] {
            assert_eq!(reason(status, message), expected, "{message}");
        }
    }
}
