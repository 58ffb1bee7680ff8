//! File systems that only one test's thread, and the processes that it starts, can see.

#![allow(unsafe_code)]

use std::path::PathBuf;
use std::process::Command;

use crate::harness::{Running, Scratch, Watched, have, skip, wait_until};

pub struct Mount {
    scratch: Scratch,
    /// The process that serves a FUSE mount.
    server: Option<Running>,
}

impl Mount {
    /// `kind` is `ext4`, `xfs`, `btrfs`, `overlay`, `fuse`, or `tmpfs` with any options after a comma.
    /// `None` if the test is skipped.
    pub fn new(kind: &str) -> Option<Self> {
        // SAFETY: the call takes no memory, and concerns only this thread.
        let is_private = unsafe { libc::unshare(libc::CLONE_NEWNS) } == 0
            && Command::new("mount").args(["--make-rprivate", "/"]).finish().status.success();
        if !is_private {
            skip("mounting a file system needs root");
            return None;
        }
        let (kind, options) = kind.split_once(',').unwrap_or((kind, "rw"));
        let offered = std::fs::read_to_string("/proc/filesystems").unwrap();
        let mut mount = Self { scratch: Scratch::new(), server: None };
        let script = match kind {
            "tmpfs" => format!("mount -t tmpfs -o {options} tmpfs top"),
            "overlay" => "mkdir low up work; mount -t overlay -o lowerdir=low,upperdir=up,workdir=work overlay top".into(),
            "fuse" => have("bindfs").then(|| "mkdir back; test -w /dev/fuse".into())?,
            _ => have(&format!("mkfs.{kind}")).then(|| format!("truncate -s 400M image; mkfs.{kind} -q image; mount -o loop image top"))?,
        };
        let made =
            mount.scratch.command("sh").args(["-ec", &format!("mkdir top; {script}")]).finish();
        if !made.status.success() {
            let offer = if offered.contains(kind) {
                "which the kernel has"
            } else {
                "which the kernel lacks"
            };
            skip(&format!("this machine cannot mount {kind}, {offer}: {}", made.stderr.trim()));
            return None;
        }
        if kind == "fuse" {
            let mut server = mount.scratch.command("strace");
            server.args([
                "-f",
                "--seccomp-bpf",
                "-qy",
                "-o",
                "syncs",
                "-e",
                "trace=fsync,fdatasync",
                "bindfs",
                "-f",
                "back",
                "top",
            ]);
            mount.server = Some(have("strace").then(|| server.start())?);
            let is_mounted =
                || Command::new("mountpoint").arg("-q").arg(mount.top()).finish().status.success();
            wait_until("it is mounted", is_mounted);
        }
        Some(mount)
    }

    pub fn top(&self) -> PathBuf {
        self.scratch.path("top")
    }

    /// The calls by which the server of a FUSE mount has synced files, one a line.
    pub fn syncs(&self) -> String {
        String::from_utf8_lossy(&self.scratch.read("syncs")).into()
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        Command::new("umount").arg("-l").arg(self.top()).finish();
    }
}
