//! What each message holds.
//!
//! The stock programs send from the buffer that they receive into, so each returns what it last got,
//! and their client starts with a fill. With `-c` their server wants a zero at the start of each page.
//! Our server composes its own messages. So our client opens as theirs does, which any server takes,
//! and learns from the answer which it has met.

const STOCK_FILL: u8 = 0x7b;
const SMALLEST_PAGE: usize = 4096;

#[derive(Clone, Copy)]
pub(super) enum Script {
    Client {
        /// Whether the server returns what it gets.
        is_mirrored: bool,
    },
    Server {
        /// Whether the client returns what it last got, and so is one message behind.
        lags: bool,
    },
    /// For `ibv_srq_pingpong`'s client. It starts with zeroes, and its QPs share one buffer, in which
    /// other answers would mix.
    Zeroes,
}

impl Script {
    pub(super) fn outgoing(&self, message: u64, bytes: &mut [u8]) {
        match *self {
            Self::Server { .. } => return compose(message, bytes),
            Self::Zeroes => return bytes.fill(0),
            Self::Client { .. } if message == 0 => bytes.fill(STOCK_FILL),
            Self::Client { is_mirrored: false } => return compose(message - 1, bytes),
            Self::Client { is_mirrored: true } => compose(message, bytes),
        }
        bytes.iter_mut().step_by(SMALLEST_PAGE).for_each(|byte| *byte = 0);
    }

    /// Where a message first differs from what it should hold. `scratch` is as long.
    pub(super) fn first_wrong(
        &mut self,
        message: u64,
        found: &[u8],
        scratch: &mut [u8],
    ) -> Option<usize> {
        let is_fill =
            |(at, &byte): (usize, &u8)| byte == STOCK_FILL || byte == 0 && at % SMALLEST_PAGE == 0;
        let (Self::Client { is_mirrored: flag } | Self::Server { lags: flag }) = self else {
            return found.iter().position(|&byte| byte != 0);
        };
        if message == 0 && found.iter().enumerate().all(is_fill) {
            *flag = true;
            return None;
        }
        match *self {
            Self::Client { is_mirrored: true } => self.outgoing(message, scratch),
            Self::Server { lags: true } => compose(message - 1, scratch),
            _ => compose(message, scratch),
        }
        if found == scratch { None } else { found.iter().zip(scratch).position(|(a, b)| a != b) }
    }
}

/// Bytes that differ with the message and with their place. Message 0 is never the stock fill.
fn compose(message: u64, bytes: &mut [u8]) {
    for (at, word) in bytes.chunks_mut(8).enumerate() {
        let value =
            (message ^ (at as u64) << 32).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        word.copy_from_slice(&value.to_be_bytes()[..word.len()]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_gets_zeroes_at_its_pages_and_a_stale_answer_is_noticed() {
        let mut client = Script::Client { is_mirrored: false };
        let [mut sent, mut scratch] = [[0; 9000]; 2];
        for message in 0..3 {
            let before = sent;
            client.outgoing(message, &mut sent);
            assert_eq!([sent[0], sent[4096], sent[8192]], [0; 3]);
            assert!(client.first_wrong(message, &before, &mut scratch).is_some());
            assert_eq!(client.first_wrong(message, &sent, &mut scratch), None);
        }
    }
}
