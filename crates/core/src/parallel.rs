//! Work on many files, shared among a few threads.
//!
//! The caller is one of the threads. They take items in order, so the failure that is reported is always the earliest item's.

use super::Result;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::ScopedJoinHandle;

/// The number of CPUs that this process may use.
pub static CPUS: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// For work on local files.
const BATCH: usize = 16;
/// More would only wait for the disk.
const MAX_THREADS: usize = 4;

/// The results in the order of the items. After a failure, no further batch starts.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    if items.len() <= BATCH {
        return items.iter().map(work).collect();
    }
    let batches: Vec<&[T]> = items.chunks(BATCH).collect();
    let results = map_on(CPUS.min(MAX_THREADS), &batches, |batch| batch.iter().map(&work).collect::<Result<Vec<R>>>());
    Ok(results?.into_iter().flatten().collect())
}

/// The same for slow items, such as transfers, which up to `threads` threads take one at a time.
pub fn map_on<T: Sync, R: Send>(threads: usize, items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let mut done = Vec::new();
        while let Some((number, item)) = items.iter().enumerate().nth(next.fetch_add(1, Ordering::Relaxed)) {
            done.push((number, work(item).inspect_err(|_| next.store(items.len(), Ordering::Relaxed))));
        }
        done
    };
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (1..threads.min(items.len())).map(|_| scope.spawn(worker)).collect();
        worker().into_iter().chain(workers.into_iter().flat_map(joined)).collect()
    });
    results.sort_by_key(|(number, _)| *number);
    results.into_iter().map(|(_, result)| result).collect()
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
        let outcome =
            map(&numbers, |number| if *number < 500 { Ok(()) } else { Err(Error::failed(number.to_string())) });
        assert_eq!(outcome.unwrap_err().message, "500");
    }
}
