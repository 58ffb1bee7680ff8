//! Seals: what vouches for a page, a log frame or a header. A checksum, or with a key, the tag of
//! AES-256-GCM.
//!
//! Each [`Batch`] draws a random salt and derives its own key from it, and numbers its messages.
//! So no nonce depends on stored state, which a crash, a copy or a resumed process could repeat.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, Tag, UnboundKey};
use ring::hkdf;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::{checksum, random};

/// A key for encryption at rest.
pub type Key = [u8; 32];
type Salt = [u8; 12];

const PRESENT: u8 = 1;
const SECOND_SLOT: u8 = 2;

/// The proof that some bytes are the ones that were written. All zeros stand for a hole.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Seal {
    pub tag: [u8; 16],
    salt: Salt,
    number: [u8; 3],
    flags: u8,
}

impl Seal {
    pub fn hole() -> Self {
        Self::new_zeroed()
    }

    pub fn is_hole(&self) -> bool {
        self.flags & PRESENT == 0
    }

    /// Which of a tree node's two places holds it.
    pub fn slot(&self) -> u64 {
        u64::from(self.flags & SECOND_SLOT != 0)
    }

    pub fn in_slot(self, slot: u64) -> Self {
        Self { flags: PRESENT | if slot == 0 { 0 } else { SECOND_SLOT }, ..self }
    }

    fn nonce(&self) -> Nonce {
        let mut nonce = [0; 12];
        nonce[..3].copy_from_slice(&self.number);
        Nonce::assume_unique_for_key(nonce)
    }

    fn checksum(&self, context: &[u8], data: &[u8]) -> [u8; 16] {
        checksum::wide(checksum::seeded(checksum::of(&self.salt), context), data).to_le_bytes()
    }
}

/// A store's way of sealing.
#[derive(Clone)]
pub(super) struct Sealer {
    secret: Option<hkdf::Prk>,
    /// Without a key, salts only need to differ, so they count up from a random start.
    salts: Arc<AtomicU64>,
}

impl Sealer {
    pub fn new(key: Option<&Key>) -> Self {
        let secret =
            key.map(|key| hkdf::Salt::new(hkdf::HKDF_SHA256, b"nvthreads store 1").extract(key));
        Self { secret, salts: Arc::new(random::unique().into()) }
    }

    pub fn encrypts(&self) -> bool {
        self.secret.is_some()
    }

    pub fn batch(&self) -> Batch<'_> {
        let mut salt = Salt::default();
        if self.encrypts() {
            salt = random::bytes();
        } else {
            salt[..8].copy_from_slice(&self.salts.fetch_add(1, Ordering::Relaxed).to_le_bytes());
        }
        Batch { sealer: self, salt, key: self.derive(&salt), sealed: 0 }
    }

    pub fn opener(&self) -> Opener<'_> {
        Opener { sealer: self, last: None }
    }

    fn derive(&self, salt: &Salt) -> Option<LessSafeKey> {
        let info = [&salt[..]];
        let key =
            self.secret.as_ref()?.expand(&info, &AES_256_GCM).expect("one hash is long enough");
        Some(LessSafeKey::new(UnboundKey::from(key)))
    }
}

/// Seals messages under one salt.
pub(super) struct Batch<'a> {
    sealer: &'a Sealer,
    salt: Salt,
    key: Option<LessSafeKey>,
    sealed: u32,
}

impl Batch<'_> {
    /// Seals `data`, encrypting it in place if there is a key, for the place that `context` names.
    pub fn seal(&mut self, context: &[u8], data: &mut [u8]) -> Seal {
        if self.sealed == 1 << 24 {
            *self = self.sealer.batch();
        }
        let [number @ .., _] = self.sealed.to_le_bytes();
        self.sealed += 1;
        let mut seal = Seal { tag: [0; 16], salt: self.salt, number, flags: PRESENT };
        match &self.key {
            Some(key) => {
                let tag = key.seal_in_place_separate_tag(seal.nonce(), Aad::from(context), data);
                seal.tag.copy_from_slice(tag.expect("messages are short").as_ref());
            }
            None => seal.tag = seal.checksum(context, data),
        }
        seal
    }
}

/// Checks seals, and remembers the last key that it derived.
pub(super) struct Opener<'a> {
    sealer: &'a Sealer,
    last: Option<(Salt, LessSafeKey)>,
}

impl Opener<'_> {
    /// Whether `seal` vouches for `data`, which is then decrypted in place.
    #[must_use]
    pub fn open(&mut self, context: &[u8], data: &mut [u8], seal: &Seal) -> bool {
        if self.last.as_ref().is_none_or(|(salt, _)| *salt != seal.salt) {
            self.last = self.sealer.derive(&seal.salt).map(|key| (seal.salt, key));
        }
        let Some((_, key)) = &self.last else {
            return seal.tag == seal.checksum(context, data);
        };
        let (aad, tag) = (Aad::from(context), Tag::from(seal.tag));
        key.open_in_place_separate_tag(seal.nonce(), aad, tag, data, 0..).is_ok()
    }
}

/// The context of a page (level 0) or of a node of the seal tree.
pub(super) fn place(level: u32, index: u64) -> [u8; 8] {
    (u64::from(level) << 56 | index).to_le_bytes()
}
