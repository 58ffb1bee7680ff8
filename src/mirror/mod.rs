//! The place that `--mirror` names. The S3 client lives here, so that the library does without it.

mod http;
mod s3;

use std::ffi::OsStr;
use std::path::{Path, absolute};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use nvthreads::resume::{DirectoryMirror, Mirror};

/// The mirror at `place`, for the job in `store`.
pub fn open(place: &OsStr, store: &Path) -> Result<Arc<dyn Mirror>> {
    const FORMS: &str = "--mirror takes a directory or s3://BUCKET/PREFIX";
    ensure!(!place.is_empty(), "{FORMS}, and is empty");
    // What follows a scheme may hold a password, and is not repeated.
    match place.to_string_lossy().split_once(":/") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("s3") && rest.starts_with('/') => {
            return Ok(Arc::new(s3::S3::open(&rest[1..])?));
        }
        Some((scheme, _)) if !scheme.contains('/') => {
            bail!(
                "{FORMS}, not {scheme}:/...; for another server than Amazon's, set AWS_ENDPOINT_URL"
            )
        }
        _ => {}
    }
    let (own, store) = (absolute(place)?, absolute(store)?);
    ensure!(
        !own.starts_with(&store) && !store.starts_with(&own),
        "the mirror {} and the store must be apart",
        place.display()
    );
    Ok(Arc::new(DirectoryMirror::open(place.as_ref())?))
}
