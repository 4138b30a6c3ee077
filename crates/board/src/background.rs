//! A thread that runs for as long as its handle lives, such as a lease's heartbeat or a console's recording.

use boardrig_core::Cancel;
use std::thread::JoinHandle;

/// Dropping it tells the thread to stop, and waits until it has.
pub struct Background {
    stop: Cancel,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    /// `work` should return soon after its token is cancelled. It is unparked at that moment.
    pub fn spawn(work: impl FnOnce(&Cancel) + Send + 'static) -> Background {
        let stop = Cancel::default();
        Background { stop: stop.clone(), thread: Some(std::thread::spawn(move || work(&stop))) }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop.cancel();
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}
