//! Cuts a large message into pieces, between which others can be sent, and joins them again.

use bytes::Bytes;
use prost::Message;

use super::v1::Piece;

/// A smaller message goes whole.
pub(crate) const LARGE_BYTES: usize = 128 << 10;
const PIECE_BYTES: usize = 64 << 10;

pub(crate) fn split(message: &impl Message) -> Vec<Piece> {
    let whole = Bytes::from(message.encode_to_vec());
    let piece = |it| Piece { message_bytes: whole.len() as u64, data: whole.slice_ref(it) };
    whole.chunks(PIECE_BYTES).map(piece).collect()
}

#[cfg(feature = "gateway")]
pub(crate) use joining::{Decoding, Joiner};

#[cfg(feature = "gateway")]
mod joining {
    use std::future::pending;

    use bytes::Bytes;
    use tokio::task::{JoinHandle, spawn_blocking};
    use tonic::Status;

    use super::Piece;

    /// A joined message that another thread is decoding, so that its stream's small ones go on.
    pub(crate) struct Decoding<T>(Option<JoinHandle<Result<T, Status>>>);

    impl<T: Send + 'static> Decoding<T> {
        pub(crate) fn new() -> Self {
            Self(None)
        }

        /// Returns the one before, so that there is never more than one.
        pub(crate) async fn begin(
            &mut self,
            decode: impl FnOnce() -> Result<T, Status> + Send + 'static,
        ) -> Result<Option<T>, Status> {
            let earlier = self.finish().await?;
            self.0 = Some(spawn_blocking(decode));
            Ok(earlier)
        }

        /// Dropping the future loses nothing.
        pub(crate) async fn finish(&mut self) -> Result<Option<T>, Status> {
            let Some(task) = &mut self.0 else { return Ok(None) };
            let decoded = task.await;
            self.0 = None;
            decoded.map_err(|_| Status::internal("decoding its message failed"))?.map(Some)
        }

        /// Likewise, but with none it never ends.
        pub(crate) async fn next(&mut self) -> Result<T, Status> {
            match self.finish().await? {
                Some(decoded) => Ok(decoded),
                None => pending().await,
            }
        }
    }

    /// One stream's unfinished message.
    #[derive(Default)]
    pub(crate) struct Joiner {
        expected_bytes: u64,
        received: Vec<u8>,
    }

    impl Joiner {
        /// Gives the encoded message with its last piece.
        pub(crate) fn add(
            &mut self,
            Piece { message_bytes, data }: Piece,
            max_bytes: usize,
        ) -> Result<Option<Bytes>, Status> {
            if message_bytes > max_bytes as u64 {
                let problem =
                    format!("a message has {message_bytes} bytes, and the limit is {max_bytes}");
                return Err(Status::out_of_range(problem));
            }
            if self.received.is_empty() {
                self.expected_bytes = message_bytes;
                self.received.reserve_exact(message_bytes as usize);
            }
            let bytes = (self.received.len() + data.len()) as u64;
            if message_bytes != self.expected_bytes || bytes > message_bytes || data.is_empty() {
                return Err(Status::failed_precondition(
                    "a Piece is empty, or its message_bytes does not fit the pieces so far",
                ));
            }
            self.received.extend_from_slice(&data);
            Ok((bytes == message_bytes).then(|| std::mem::take(&mut self.received).into()))
        }
    }
}

#[cfg(all(test, feature = "gateway"))]
mod tests {
    use tonic::Code;

    use super::*;

    #[test]
    fn pieces_join_to_their_message() {
        let mut joiner = Joiner::default();
        for length in [1, PIECE_BYTES - 4, PIECE_BYTES - 3, 5 * PIECE_BYTES] {
            let message = String::from_iter("aé語".chars().cycle().take(length));
            let joined = split(&message).into_iter().map(|it| joiner.add(it, 1 << 20).unwrap());
            let mut joined = Vec::from_iter(joined);
            assert_eq!(String::decode(joined.pop().flatten().unwrap()).unwrap(), message);
            assert!(joined.iter().all(Option::is_none));
        }
    }

    #[test]
    fn a_piece_that_does_not_fit_is_refused() {
        let piece = |message_bytes, data: &'static str| Piece { message_bytes, data: data.into() };
        for (second, code) in [
            (piece(11, "c"), Code::OutOfRange),
            (piece(5, "c"), Code::FailedPrecondition),
            (piece(4, "cde"), Code::FailedPrecondition),
            (piece(4, ""), Code::FailedPrecondition),
        ] {
            let mut joiner = Joiner::default();
            assert_eq!(joiner.add(piece(4, "ab"), 10).unwrap(), None);
            assert_eq!(joiner.add(second, 10).unwrap_err().code(), code);
        }
    }
}
