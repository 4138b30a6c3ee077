//! Work on many files, shared among a few threads.

use super::Result;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::ScopedJoinHandle;

const BATCH: usize = 16;
/// More would only wait for the disk.
const MAX_THREADS: usize = 4;

/// The results in the order of the items. After a failure, no further batch starts.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    if items.len() <= BATCH {
        return items.iter().map(work).collect();
    }
    let next = AtomicUsize::new(0);
    let worker = || {
        let mut done = Vec::new();
        while let Some((number, batch)) = items.chunks(BATCH).enumerate().nth(next.fetch_add(1, Ordering::Relaxed)) {
            let results: Result<Vec<R>> = batch.iter().map(&work).collect();
            done.push((number, results.inspect_err(|_| next.store(items.len(), Ordering::Relaxed))));
        }
        done
    };
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS));
    let mut batches: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().flat_map(joined).collect()
    });
    batches.sort_by_key(|(number, _)| *number);
    let mut results = Vec::with_capacity(items.len());
    for (_, batch) in batches {
        results.extend(batch?);
    }
    Ok(results)
}

/// A thread's result; its panic goes on in this thread.
pub fn joined<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn results_keep_their_order_and_the_first_failure_is_the_one_reported() {
        let numbers: Vec<u32> = (0..1000).collect();
        assert_eq!(map(&numbers, |number| Ok(*number)).unwrap(), numbers);
        let failing = |number: &u32| if *number < 500 { Ok(()) } else { Err(Error::failed(number.to_string())) };
        assert_eq!(map(&numbers, failing).unwrap_err().message, "500");
    }
}
