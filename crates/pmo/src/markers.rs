//! Values by which a program that uses the library talks to the resume engine that traces it.

/// The option of `prctl`, unknown to the kernel, by which a program asks for a commit.
pub const COMMIT_REQUEST: i32 = i32::from_be_bytes(*b"NVTC");
