//! Version 1. Postcard stores fields and variants by their order, so none may be moved or retyped.

pub mod files;
pub mod head;
pub mod image;
pub mod streams;

/// The bytes of a path.
pub type Path = Vec<u8>;
