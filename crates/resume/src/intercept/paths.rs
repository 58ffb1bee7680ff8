//! Hides a move. The job's memory holds the old paths, so each path that it passes to the kernel is
//! led to the new place, and the paths that the kernel tells it are those of the old one.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use libc::*;
use zerocopy::IntoBytes;

use super::route::Routes;
use crate::files::calls::socket_path;
use crate::moves::Moves;
use crate::sys::memory::Memory;
use crate::sys::proc;
use crate::sys::task::{Regs, Task};
use crate::trace::filter::Filter;

/// Whether a call follows a symbolic link at the end of a path.
#[derive(Clone, Copy)]
enum Follows {
    Always,
    Never,
    /// Unless, or only if, this argument has one of these bits.
    Unless(usize, i32),
    If(usize, i32),
}

/// The argument with the directory's descriptor, if there is one; that with the path; and the above.
type Argument = (Option<usize>, usize, Follows);

/// The newest calls, which libc does not name yet.
const XATTR_AT: std::ops::RangeInclusive<i64> = 463..=466;
const SOCKETS: [i64; 2] = [SYS_bind, SYS_connect];
const TELLING: [i64; 3] = [SYS_getcwd, SYS_readlink, SYS_readlinkat];

fn arguments(call: i64) -> &'static [Argument] {
    use Follows::*;
    const OPEN: i32 = O_NOFOLLOW | O_EXCL;
    const LINK: i32 = AT_SYMLINK_NOFOLLOW;
    match call {
        SYS_stat | SYS_access | SYS_chdir | SYS_chmod | SYS_chown | SYS_creat | SYS_truncate => {
            &[(None, 0, Always)]
        }
        SYS_execve | SYS_statfs | SYS_utime | SYS_utimes | SYS_chroot => &[(None, 0, Always)],
        SYS_getxattr | SYS_setxattr | SYS_listxattr | SYS_removexattr => &[(None, 0, Always)],
        SYS_lstat | SYS_lchown | SYS_readlink | SYS_mkdir | SYS_mknod | SYS_rmdir | SYS_unlink => {
            &[(None, 0, Never)]
        }
        SYS_lgetxattr | SYS_lsetxattr | SYS_llistxattr | SYS_lremovexattr => &[(None, 0, Never)],
        SYS_open => &[(None, 0, Unless(1, OPEN))],
        SYS_openat => &[(Some(0), 1, Unless(2, OPEN))],
        SYS_openat2 | SYS_faccessat | SYS_fchmodat | SYS_futimesat => &[(Some(0), 1, Always)],
        SYS_mkdirat | SYS_mknodat | SYS_unlinkat | SYS_readlinkat => &[(Some(0), 1, Never)],
        SYS_newfstatat | SYS_faccessat2 | SYS_fchmodat2 | SYS_utimensat => {
            &[(Some(0), 1, Unless(3, LINK))]
        }
        SYS_fchownat | SYS_execveat => &[(Some(0), 1, Unless(4, LINK))],
        SYS_name_to_handle_at => &[(Some(0), 1, If(4, AT_SYMLINK_FOLLOW))],
        SYS_inotify_add_watch => &[(None, 1, Unless(2, IN_DONT_FOLLOW as i32))],
        SYS_rename | SYS_link => &[(None, 0, Never), (None, 1, Never)],
        SYS_renameat | SYS_renameat2 => &[(Some(0), 1, Never), (Some(2), 3, Never)],
        SYS_linkat => &[(Some(0), 1, If(4, AT_SYMLINK_FOLLOW)), (Some(2), 3, Never)],
        SYS_symlink => &[(None, 1, Never)],
        SYS_symlinkat => &[(Some(1), 2, Never)],
        _ if call == SYS_statx || XATTR_AT.contains(&call) => &[(Some(0), 1, Unless(2, LINK))],
        _ => &[],
    }
}

/// Does nothing for a job that has not moved.
#[derive(Default)]
pub struct Paths(Option<Routes>);

/// The free part of a thread's stack, below this address.
struct Spare(Task, u64);

impl Spare {
    fn put(&mut self, bytes: &[u8]) -> io::Result<u64> {
        self.1 = self.1.saturating_sub(bytes.len() as u64) & !7;
        Memory(self.0).write(self.1, bytes).and(Ok(self.1))
    }

    fn put_text(&mut self, text: &[u8]) -> io::Result<u64> {
        self.put(&[text, &[0]].concat())
    }
}

impl Paths {
    /// `stand_ins` is a directory in the store that it may make.
    pub fn new(moves: Moves, stand_ins: PathBuf) -> Self {
        Self((!moves.is_empty()).then_some(Routes { moves, stand_ins }))
    }

    pub fn has_moved(&self) -> bool {
        self.0.is_some()
    }

    pub fn select(&self, filter: &mut Filter) {
        if self.0.is_some() {
            let named = (0..=*XATTR_AT.end()).filter(|&call| !arguments(call).is_empty());
            filter.select(&named.chain(SOCKETS).chain(TELLING).collect::<Vec<_>>(), &[]);
        }
    }

    /// At the entry to a call. A path that cannot be replaced makes the call fail, since the old
    /// place must not be touched.
    pub fn translate(&self, task: Task, regs: &mut Regs) {
        let Some(routes) = &self.0 else { return };
        let (args, mut spare) = (regs.args(), Spare(task, regs.spare_stack(0)));
        for &(directory, index, follows) in arguments(regs.call) {
            let Ok(path) = Memory(task).read_string(args[index]) else { continue };
            let follow = match follows {
                Follows::Always => true,
                Follows::Never => false,
                Follows::Unless(flags, bits) => args[flags] as i32 & bits == 0,
                Follows::If(flags, bits) => args[flags] as i32 & bits != 0,
            };
            let directory = directory.map_or(AT_FDCWD, |index| args[index] as i32);
            let led = lead(routes, task, directory, &path, follow);
            if let Some(led) = &led {
                regs.set_arg(index, spare.put_text(led).unwrap_or(0));
            }
            if regs.call == SYS_execve {
                let script = proc::path(task, "cwd").join(as_path(led.as_ref().unwrap_or(&path)));
                // On failure the kernel looks for the interpreter by itself.
                let _ = lead_interpreter(routes, &script, args, regs, &mut spare);
            }
        }
        if SOCKETS.contains(&regs.call)
            && let Ok(address) =
                Memory(task).read_bytes(args[1], (args[2] as u32).min(128) as usize)
            && let Some(path) = socket_path(&address)
            && let Some(led) =
                lead(routes, task, AT_FDCWD, path.as_os_str().as_bytes(), regs.call == SYS_connect)
        {
            regs.set_arg(1, spare.put_text(&[&address[..2], &led].concat()).unwrap_or(0));
            regs.set_arg(2, led.len() as u64 + 3);
        }
    }

    /// Whether the result of this call may be a path.
    pub fn is_told_by(&self, regs: &Regs) -> bool {
        self.0.is_some() && TELLING.contains(&regs.call)
    }

    /// After a call has succeeded: gives its result the old place.
    pub fn correct(&self, task: Task, regs: &mut Regs) -> io::Result<()> {
        let Some(routes) = self.0.as_ref().filter(|_| self.is_told_by(regs)) else { return Ok(()) };
        let (args, memory) = (regs.args(), Memory(task));
        let at = TELLING.iter().position(|&call| call == regs.call).expect("it is one of them");
        let (buffer, size, is_link) = (args[at], args[at + 1] as u32 as usize, at > 0);
        if is_link && !memory.read_string(args[at - 1])?.starts_with(b"/proc/") {
            return Ok(());
        }
        let real =
            memory.read_bytes(buffer, (regs.rax as usize).saturating_sub(usize::from(!is_link)))?;
        let mut known = routes.known(as_path(&real)).into_os_string().into_vec();
        known.extend((!is_link).then_some(0));
        if known.len() > size && !is_link {
            regs.rax = -i64::from(ERANGE);
            return Ok(());
        }
        known.truncate(size);
        memory.write(buffer, &known[..])?;
        regs.rax = known.len() as i64;
        Ok(())
    }
}

/// Gives a socket's address the place that its file has after `moves`.
pub fn move_address(address: &mut Vec<u8>, moves: &Moves) {
    let Some(path) = socket_path(address) else { return };
    let moved = moves.apply(&path.into());
    if *moved != *path {
        *address = [&address[..2], moved.as_os_str().as_bytes(), &[0]].concat();
    }
}

fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

fn lead(routes: &Routes, task: Task, directory: i32, path: &[u8], follow: bool) -> Option<Vec<u8>> {
    let base = match (path.first()?, directory) {
        (b'/', _) => "/".into(),
        (_, AT_FDCWD) => fs::read_link(proc::path(task, "cwd")).ok()?,
        (_, fd) => fs::read_link(proc::fd_path(task, fd)).ok()?,
    };
    let ending = [&b"/"[..], b"/."].into_iter().find(|ending| path.ends_with(ending));
    let led = routes.lead(&base, as_path(path), follow || ending.is_some())?;
    Some([led.as_os_str().as_bytes(), ending.unwrap_or_default()].concat())
}

/// If the interpreter of `script` has moved, as that of a virtual environment does, makes the call
/// with `args` execute it as the kernel would have.
fn lead_interpreter(
    routes: &Routes,
    script: &Path,
    args: [u64; 6],
    regs: &mut Regs,
    spare: &mut Spare,
) -> io::Result<()> {
    let mut start = Vec::new();
    if script.is_file() && rustix::fs::access(script, rustix::fs::Access::EXEC_OK).is_ok() {
        File::options()
            .read(true)
            .custom_flags(O_NONBLOCK)
            .open(script)?
            .take(256)
            .read_to_end(&mut start)?;
    }
    let Some(line) =
        start.strip_prefix(b"#!").and_then(|rest| rest.split(|&byte| byte == b'\n').next())
    else {
        return Ok(());
    };
    let mut words =
        line.trim_ascii().splitn(2, |byte| b" \t".contains(byte)).map(<[u8]>::trim_ascii);
    let interpreter = words.next().unwrap_or_default();
    let Some(led) = lead(routes, spare.0, AT_FDCWD, interpreter, true) else { return Ok(()) };
    let mut list = [interpreter]
        .into_iter()
        .chain(words)
        .map(|word| spare.put_text(word))
        .collect::<io::Result<Vec<_>>>()?;
    list.push(args[0]);
    for place in (args[1]..).step_by(8) {
        let word: u64 = Memory(spare.0).read(place)?;
        list.extend((place != args[1] || word == 0).then_some(word));
        if word == 0 {
            break;
        }
    }
    let (program, list) = (spare.put_text(&led)?, spare.put(list.as_bytes())?);
    regs.set_arg(0, program);
    regs.set_arg(1, list);
    Ok(())
}
