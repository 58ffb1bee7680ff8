//! What a mirror needs of the place that holds it.

use std::io;

use crate::error::{Error, Result};

/// A place with named objects, such as a directory or a prefix in an S3 bucket.
///
/// Whatever a method has done must be durable when it returns, and be seen by every later call from
/// any machine. A failure's message must hold no credentials. A missing object is `NotFound`.
pub trait Mirror: Send + Sync {
    /// What the user calls it.
    fn name(&self) -> String;
    /// The name and length of each object.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
    /// An object, or with `limit` its beginning.
    fn get(&self, name: &str, limit: Option<u64>) -> io::Result<Vec<u8>>;
    /// Writes an object. After a failure, a part of it may be there.
    fn put(&self, name: &str, bytes: Vec<u8>) -> io::Result<()>;
    /// Writes an object all at once, or returns false if there is one of that name.
    fn put_new(&self, name: &str, bytes: Vec<u8>) -> io::Result<bool>;
    /// Deletes an object, if it is there.
    fn delete(&self, name: &str) -> io::Result<()>;
}

/// How many objects are on their way at a time.
pub const PARALLEL: usize = 4;

/// Does `work` for each item, several at a time, and returns the outcomes in order.
pub fn in_parallel<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let (mut items, mut outcomes, work) = (items.into_iter(), Vec::new(), &work);
    while let Some(own) = items.next() {
        std::thread::scope(|scope| {
            let others: Vec<_> = items
                .by_ref()
                .take(PARALLEL - 1)
                .map(|item| scope.spawn(move || work(item)))
                .collect();
            outcomes.push(work(own));
            outcomes.extend(others.into_iter().map(|other| other.join().expect("no panic")));
        });
    }
    outcomes
}

/// "the mirror X `what`".
pub fn problem(mirror: &dyn Mirror, what: impl std::fmt::Display) -> Error {
    Error::Mirror(format!("the mirror {} {what}", mirror.name()))
}

pub fn damaged(mirror: &dyn Mirror, what: impl std::fmt::Display) -> Error {
    problem(
        mirror,
        format_args!(
            "is damaged or incomplete: {what}. To start again from the beginning, add --fresh"
        ),
    )
}

/// Names the mirror in a failure to `action` it.
pub fn reached<T>(mirror: &dyn Mirror, action: &str, outcome: io::Result<T>) -> Result<T> {
    outcome.map_err(|cause| problem(mirror, format_args!("cannot be {action}: {cause}")))
}

/// Like [`Mirror::get`], with `None` for an object that is missing.
pub fn get(mirror: &dyn Mirror, name: &str, limit: Option<u64>) -> Result<Option<Vec<u8>>> {
    match mirror.get(name, limit) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => reached(mirror, "read", outcome).map(Some),
    }
}
