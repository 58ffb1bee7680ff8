//! The calls of libpmemobj.h. The header gives each the prefix `nvpmemobj_`, so that this library
//! never stands in for PMDK's in a program that it is preloaded into.
//!
//! | Module | Its job |
//! |---|---|
//! | `call` | the types of the interface, and how its calls fail |
//! | `pools` | opening, closing and flushing |
//! | `objects` | the atomic calls: allocation, lists and actions |
//! | `transactions` | stages, with their callbacks and jumps |

mod call;
mod objects;
mod pools;
mod transactions;
