//! Reads what version 1 stored of a stream.

use super::relay::Consumed;
use super::{Identity, Saved};
use crate::files::kept::Contents;
use crate::format::v1::streams as v1;
use crate::store::pages::Space;

impl From<v1::Saved> for Saved {
    fn from(old: v1::Saved) -> Self {
        match old {
            v1::Saved::Plain { is_piped_output } => Self::Plain { is_uncopied: is_piped_output },
            v1::Saved::Ordinary(name) => Self::Ordinary(name.into()),
            v1::Saved::Piped { len, checksum, has_ended } => {
                Self::Piped(Consumed { len, checksum, has_ended })
            }
            v1::Saved::Input { identity, position } => {
                let identity = match identity {
                    v1::Identity::Checksum(checksum) => Identity::Checksum(checksum),
                    v1::Identity::Name(name) => Identity::Name(name.into()),
                };
                Self::Input { identity, position }
            }
            v1::Saved::Output { name, before, contents, position } => {
                let contents = contents.map(|(space, len)| Contents { space: Space(space), len });
                Self::Output { name: name.into(), before: before.into(), contents, position }
            }
        }
    }
}
