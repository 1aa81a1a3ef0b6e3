//! The buffers that reads go into. A full one is lent to its batch, and comes back when the last
//! frame is dropped; a connection itself holds only the start of its next frame.

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};

/// How much memory is kept in spare buffers: as much as can be lent, so that none need be zeroed again.
const SPARE: usize = crate::flow::TOTAL;

pub(crate) struct Buffers {
    /// What the next read goes into.
    pub(crate) current: Vec<u8>,
    spare: (Sender<Vec<u8>>, Receiver<Vec<u8>>),
}

struct Lent(Vec<u8>, Sender<Vec<u8>>);

impl Buffers {
    pub(crate) fn new(size: usize) -> Self {
        Self { current: vec![0; size], spare: crossbeam_channel::bounded((SPARE / size).min(64)) }
    }

    /// The first `length` bytes of the current buffer. A few are copied, so as not to hold it all.
    pub(crate) fn share(&mut self, length: usize) -> Bytes {
        let size = self.current.len();
        if length < size / 8 {
            return Bytes::copy_from_slice(&self.current[..length]);
        }
        let next = self.spare.1.try_recv().unwrap_or_else(|_| vec![0; size]);
        Bytes::from_owner(Lent(std::mem::replace(&mut self.current, next), self.spare.0.clone()))
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let _ = self.1.try_send(std::mem::take(&mut self.0));
    }
}
