//! Damage for the parsers of stored bytes. The targets in `.ci/fuzz` and the seeded tests share
//! their bodies, which are in a `fuzz` module beside each parser.
//!
//! A body starts from sound data, reads its input as patches, and mends the checksums so that what
//! lies behind them is reached. It panics unless the result is an error or makes sense.

const PATCH: usize = 12;
const MOST_PATCHES: usize = 16;

/// A change to one number of 1, 2, 4 or 8 bytes.
#[derive(Clone, Copy, Debug)]
pub struct Patch([u8; PATCH]);

/// The patches that `input` stands for.
pub fn patches(input: &[u8]) -> impl Iterator<Item = Patch> + Clone {
    input.as_chunks().0.iter().take(MOST_PATCHES).map(|&bytes| Patch(bytes))
}

impl Patch {
    /// Which of `count` places it is for.
    pub fn place(&self, count: usize) -> usize {
        usize::from(self.0[0]) % count
    }

    /// Changes a number in `bytes`, of which there are at least 8, often to an extreme value.
    pub fn apply(&self, bytes: &mut [u8]) {
        let [_, how, low, high, value @ ..] = self.0;
        let width = [1, 2, 4, 8, 8, 8, 8, 8][usize::from(how % 8)];
        let at = usize::from(u16::from_le_bytes([low, high])) % (bytes.len() / width) * width;
        let (bytes, mut old) = (&mut bytes[at..at + width], [0; 8]);
        old[..width].copy_from_slice(bytes);
        let (old, power) = (u64::from_le_bytes(old), 1u64 << (value[0] % (8 * width as u8)));
        let new = match how / 8 % 8 {
            0 => u64::from_le_bytes(value),
            1 => u64::from(value[0] % 4),
            2 => u64::MAX - u64::from(value[0] % 4),
            3 => power - u64::from(value[1] % 2),
            4 => old ^ power,
            5 => old.wrapping_add(power),
            6 => old.wrapping_sub(power),
            _ => value[0].into(),
        };
        bytes.copy_from_slice(&new.to_le_bytes()[..width]);
    }
}

/// Gives `body` no patch, and then the same `count` random inputs every time. It returns whether
/// the data passed for sound, and both must happen.
pub fn feed(count: usize, body: impl Fn(&[u8]) -> bool + std::panic::RefUnwindSafe) {
    assert!(body(&[]), "the data is unsound before any patch");
    let mut random = fastrand::Rng::with_seed(count as u64);
    let count = crate::effort::share_of(count).max(count.min(100));
    let accepts = |_: &usize| {
        let mut input = vec![0; PATCH * random.usize(1..5)];
        random.fill(&mut input);
        std::panic::catch_unwind(|| body(&input)).unwrap_or_else(|_| panic!("input {input:?}"))
    };
    let accepted = (0..count).filter(accepts).count();
    assert!(0 < accepted && accepted < count, "{accepted} of {count} inputs were accepted");
}
