//! Large buffers, for which a lack of memory is an error and not an abort.

use zerocopy::FromZeros;

use crate::{Error, Result};

/// Gives `buffer` `len` elements, of which the new ones are zero.
pub(super) fn resize<T: FromZeros>(buffer: &mut Vec<T>, len: usize) -> Result<()> {
    buffer.truncate(len);
    T::extend_vec_zeroed(buffer, len - buffer.len()).map_err(|_| lacking(len * size_of::<T>()))
}

pub(super) fn zeroed<T: FromZeros>(len: usize) -> Result<Vec<T>> {
    T::new_vec_zeroed(len).map_err(|_| lacking(len * size_of::<T>()))
}

pub(super) fn lacking(bytes: usize) -> Error {
    Error::refused(libc::ENOMEM, format!("this process has no memory left for {bytes} more bytes"))
}
