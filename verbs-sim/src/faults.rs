//! Making the kernel and the device misbehave.

use fastrand::Rng;

/// Changes a few bits, bytes or words, or now and then everything.
pub(crate) fn damage(random: &mut Rng, bytes: &mut [u8]) {
    if bytes.is_empty() || random.u8(..16) == 0 {
        return random.fill(bytes);
    }
    for _ in 0..random.u8(1..4) {
        let width = 1 << random.u8(..3);
        let at = random.usize(..bytes.len()) / width * width;
        let end = bytes.len().min(at + width);
        let field = &mut bytes[at..end];
        match random.u8(..5) {
            0 => field.fill(0),
            1 => field.fill(0xff),
            2 => random.fill(field),
            _ => field[random.usize(..field.len())] ^= 1 << random.u8(..8),
        }
    }
}
