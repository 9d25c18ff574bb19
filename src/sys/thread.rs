//! Threads that may fail to start. Under a cap on processes, the usual ways to start one panic.

use std::io;
use std::sync::{Mutex, RwLock};
use std::thread::{self, Builder};

const MOST_THREADS: usize = 8;
/// Fewer items than this are not worth a thread.
const BATCH: usize = 256;

/// How many threads a job that can be split should use.
pub fn useful_count() -> usize {
    thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MOST_THREADS)
}

/// Does the work for each item, on this thread and on as many more as are of use and can start.
pub fn for_each<T: Send>(items: &mut [T], work: impl Fn(&mut T) + Sync) {
    let threads = items.len().div_ceil(BATCH).min(useful_count());
    let batches = Mutex::new(items.chunks_mut(BATCH));
    let next_batch = || batches.lock().ok()?.next();
    let work_through = || std::iter::from_fn(next_batch).flatten().for_each(&work);
    thread::scope(|scope| {
        for _ in 1..threads {
            let _ = Builder::new().spawn_scoped(scope, work_through);
        }
        work_through();
    });
}

/// Runs blocking work on a thread of its own. Dropping the future abandons the work.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, result) = tokio::sync::oneshot::channel();
    Builder::new()
        .spawn(move || sender.send(work()))
        .map_err(|error| io::Error::new(error.kind(), format!("cannot start a thread: {error}")))?;
    result.await.map_err(io::Error::other)
}

/// Whether this many more threads could run at once just now.
pub fn has_room_for(count: usize) -> bool {
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let _closed = gate.write();
        (0..count).all(|_| {
            Builder::new()
                .spawn_scoped(scope, || drop(gate.read()))
                .is_ok()
        })
    })
}
