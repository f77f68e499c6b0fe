//! The allocator, and returning what it no longer uses to the system.

use std::{thread, time::Duration};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PERIOD: Duration = Duration::from_secs(2);

/// mimalloc returns freed memory only in the course of later allocations, which an idle process does
/// not make. The thread ends with the process.
pub fn return_when_idle() -> std::io::Result<()> {
    let collect = || {
        loop {
            thread::sleep(PERIOD);
            mimalloc::collect(true);
        }
    };
    thread::Builder::new().name("memory".into()).spawn(collect).map(drop)
}
