//! Standard input and output, a message on each line. Each has a thread, which ends with the process.

use std::{
    io::{self, BufRead, Read, Write},
    thread,
};

use tokio::sync::{mpsc, oneshot};

pub(super) const MAX_LINE_BYTES: usize = 256 << 20;

/// Of a longer line it gives one byte more than the limit.
pub(super) fn read() -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(1);
    thread::spawn(move || {
        let mut input = io::stdin().lock();
        loop {
            let mut line = Vec::new();
            let size = (&mut input).take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line);
            if !line.ends_with(b"\n") {
                let _ = input.skip_until(b'\n');
            }
            if !matches!(size, Ok(1..)) || sender.blocking_send(line).is_err() {
                return;
            }
        }
    });
    receiver
}

/// The second ends once all that was sent is written, and the senders are gone.
pub(super) fn write() -> (mpsc::Sender<Vec<u8>>, oneshot::Receiver<()>) {
    let ((sender, mut receiver), (done, written)) =
        (mpsc::channel::<Vec<u8>>(16), oneshot::channel());
    thread::spawn(move || {
        while let Some(mut message) = receiver.blocking_recv() {
            // In JSON a raw line break can only be spacing.
            message.retain(|it| !matches!(it, b'\n' | b'\r'));
            message.push(b'\n');
            if io::stdout().write_all(&message).is_err() {
                break;
            }
        }
        done.send(())
    });
    (sender, written)
}
