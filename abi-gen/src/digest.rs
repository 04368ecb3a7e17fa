//! FNV-1a: the same number for the same bytes, in every version of this crate.

#[derive(Clone, Copy)]
pub(crate) struct Digest(pub(crate) u64);

impl Digest {
    pub(crate) const EMPTY: Self = Self(0xcbf2_9ce4_8422_2325);

    pub(crate) fn add(self, bytes: &[u8]) -> Self {
        let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self(bytes.iter().fold(self.0, step))
    }

    /// Of words, each kept apart from the next.
    pub(crate) fn of_words(words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u64 {
        words.into_iter().fold(Self::EMPTY, |digest, word| digest.add(word.as_ref()).add(b" ")).0
    }
}
