//! A value of atomic fields in a file that other processes map too.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::ops::Deref;

use memmap2::{MmapOptions, MmapRaw};
use zerocopy::FromBytes;

pub struct View<T>(MmapRaw, PhantomData<T>);

impl<T: FromBytes + Sync> View<T> {
    /// The `T` at `offset` in `file`, which must stay that long. All its fields must be atomic.
    pub fn new(file: &File, offset: u64) -> io::Result<Self> {
        assert!(offset.is_multiple_of(storage::PAGE as u64));
        let mapping = MmapOptions::new().offset(offset).len(size_of::<T>()).map_raw(file)?;
        Ok(Self(mapping, PhantomData))
    }
}

impl<T> Deref for View<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is aligned, long enough and lasts as long as `self`. Any bytes are a
        // `T`, and others change them only as its atomic fields allow.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
