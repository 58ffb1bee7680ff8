//! Sockets.
//!
//! | A socket that | comes back |
//! |---|---|
//! | listens, or is only bound | bound to its address |
//! | is connected to another of the job | connected to it, with the unread bytes and descriptors |
//! | is connected to a stranger | closed by its peer |

mod create;
mod peers;
mod save;

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use libc::*;
use serde::{Deserialize, Serialize};

pub use self::create::{Made, create};
pub use self::save::Seen;
use crate::name::Name;

#[derive(Serialize, Deserialize)]
pub struct Socket {
    /// The domain, type and protocol.
    pub kind: [i32; 3],
    /// The level, name and value of each.
    pub options: Vec<(i32, i32, [u64; 2])>,
    pub address: Option<Vec<u8>>,
    pub state: State,
    pub waiting: Vec<Message>,
    /// Whether nothing more can arrive.
    pub is_shut: bool,
}

#[derive(Serialize, Deserialize)]
pub enum State {
    /// Its peer has closed, or is outside the job.
    Broken,
    /// Connected to the socket with this index, which it sees at this address.
    Joined(usize, Vec<u8>),
    Unjoined {
        is_listening: bool,
        /// Where its datagrams go.
        peer: Option<Vec<u8>>,
        /// If its address is a file that still exists: the directory that the path starts from,
        /// and the mode.
        file: Option<(Name, u32)>,
        /// Where that file is, if it has been renamed.
        renamed: Option<Name>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Message {
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// The descriptions that travel with it.
    pub rights: Vec<usize>,
}

/// What is known of sockets from one commit to the next.
#[derive(Default)]
pub struct Notes {
    /// The other end of each end of a pair, by inode number. Not every kernel can be asked. A
    /// connection that a resume made is here too, since the job has not dialled it in this run.
    pairs: HashMap<u64, u64>,
    /// The types of the connections that lead out of the job, by inode number.
    outside: HashMap<u64, [i32; 3]>,
    /// What the job has connected to, by [`place`].
    dialled: HashSet<Vec<u8>>,
}

impl Notes {
    pub fn paired(&mut self, [first, second]: [u64; 2]) {
        self.pairs.extend([(first, second), (second, first)]);
    }

    pub fn dials(&mut self, address: &[u8]) {
        self.dialled.insert(place(address));
    }
}

impl Socket {
    /// A connection of which nothing is left.
    pub fn broken(kind: [i32; 3]) -> Self {
        Self {
            kind,
            options: Vec::new(),
            address: None,
            state: State::Broken,
            waiting: Vec::new(),
            is_shut: true,
        }
    }

    fn is_tcp(&self) -> bool {
        self.kind[0] != AF_UNIX && self.kind[1] == SOCK_STREAM
    }
}

pub fn are_sound(all: &[Socket], descriptions: usize) -> bool {
    all.iter().enumerate().all(|(index, socket)| {
        let is_mutual = |peer: usize| {
            peer != index && matches!(all.get(peer), Some(Socket { state: State::Joined(back, _), .. }) if *back == index)
        };
        socket.waiting.iter().flat_map(|message| &message.rights).all(|&right| right < descriptions)
            && !matches!(socket.state, State::Joined(peer, _) if !is_mutual(peer))
    })
}

/// An Internet address, with that of IPv4 the same in either family.
fn internet(address: &[u8]) -> Option<SocketAddr> {
    let ip: IpAddr = match i32::from(*address.first()?) {
        AF_INET => <[u8; 4]>::try_from(address.get(4..8)?).ok()?.into(),
        AF_INET6 => <[u8; 16]>::try_from(address.get(8..24)?).ok()?.into(),
        _ => return None,
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_be_bytes([address[2], address[3]])))
}

/// What all spellings of an address have in common: the port, or the last part of the path.
fn place(address: &[u8]) -> Vec<u8> {
    match (internet(address), crate::files::calls::socket_path(address)) {
        (Some(address), _) => address.port().to_be_bytes().into(),
        (_, Some(path)) => path.file_name().unwrap_or_default().as_encoded_bytes().into(),
        _ => address.into(),
    }
}

fn show(address: &[u8]) -> String {
    match internet(address) {
        Some(address) => format!("port {}", address.port()),
        None => {
            String::from_utf8_lossy(address.get(2..).unwrap_or_default()).trim_matches('\0').into()
        }
    }
}

/// Lets a TCP socket take in as much as the kernel allows any. Unlike `SO_RCVBUF`, asking for a
/// high mark does not end the tuning of its buffer.
fn widen(socket: &std::fs::File) -> std::io::Result<()> {
    use crate::sys::descriptor::{option, set_option};
    let mark = option(socket, SOL_SOCKET, SO_RCVLOWAT)?;
    set_option(socket, SOL_SOCKET, SO_RCVLOWAT, [1 << 28, 0])?;
    set_option(socket, SOL_SOCKET, SO_RCVLOWAT, mark)
}
