//! Threads that may fail to start. Under a cap on processes, the usual ways to start one panic.

use std::io;
use std::sync::RwLock;
use std::thread::{self, Builder};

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
