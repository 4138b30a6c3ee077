//! Blocking calls into asynchronous clients, which are used because Ctrl-C can cut their waits short.
//!
//! The process has one runtime with one thread. It starts at the first wait, so a run that needs none pays nothing.

use super::{Cancel, Context, Error, Result};
use std::sync::LazyLock;
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};

/// Waits for a future, unless the token is cancelled first.
pub fn wait<T>(future: impl Future<Output = T>, cancel: &Cancel) -> Result<T> {
    static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
        Builder::new_multi_thread().worker_threads(1).enable_all().build().context(|| "cannot start a thread")
    });
    RUNTIME.as_ref().map_err(Error::clone)?.block_on(async {
        let mut future = std::pin::pin!(future);
        loop {
            cancel.check()?;
            if let Ok(value) = tokio::time::timeout(Cancel::POLL, &mut future).await {
                return Ok(value);
            }
        }
    })
}

/// The same with a time limit. `None` means that the time ran out.
pub fn wait_timeout<T>(future: impl Future<Output = T>, timeout: Duration, cancel: &Cancel) -> Result<Option<T>> {
    wait(async { tokio::time::timeout(timeout, future).await.ok() }, cancel)
}
