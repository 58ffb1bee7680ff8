//! File systems that a server keeps, and rare calls that change files.

use crate::harness::{Scratch, skip};
use crate::mounts::Mount;
use crate::project::{Project, project};

fn on(kind: &str, job: &str, test: impl FnOnce(&Project, &Mount)) {
    if let Some(mount) = Mount::new(kind)
        && let Some(project) = Project::within(Scratch::under(mount.top()), job)
    {
        test(&project, &mount);
    }
}

/// The job does by hand what the NFS client does when an open file is removed.
#[test]
fn a_removed_file_that_nfs_hides_comes_back() {
    let project = project!(
        "
        file = open('temporary', 'w+b', 0); file.write(b'kept'); memory = mmap.mmap(file.fileno(), 0)
        os.rename('temporary', '.nfs00000001'); commit()
        die(); memory[:1] = b'K'; say(os.pread(file.fileno(), 9, 0))"
    );
    project.crash("job");
    assert_eq!(project.ok("rm .nfs00000001; job"), "b'Kept'\n");
}

#[test]
fn commits_hold_no_file_open_that_the_job_removes() {
    let job = "
        for round in range(15):
            names = ['d/%d' % number for number in range(8)]
            os.mkdir('d')
            for name in names: write(name, 'x' * 200000)
            time.sleep(.05)
            for name in names: os.remove(name)
            os.rmdir('d')";
    on("fuse", job, |project, _| drop(project.ok("$NV run --sync 10ms -- $JOB")));
}

#[test]
fn a_removed_file_on_fuse_can_be_resized_and_written() {
    let job = "
        file = os.open('temporary', os.O_RDWR | os.O_CREAT); os.remove('temporary')
        os.ftruncate(file, 9); os.pwrite(file, b'kept', 0); os.ftruncate(file, 4); commit()
        die(); say(os.pread(file, 9, 0))";
    on("fuse", job, |project, _| {
        project.crash("job");
        assert_eq!(project.sh("job").success().says("resuming").text(), "b'kept'\n");
    });
}

#[test]
fn many_files_on_fuse_are_each_synced() {
    on(
        "fuse",
        "for number in range(150): write('out%d' % number, 'x')\ncommit()",
        |project, mount| {
            project.ok("job");
            assert!((0..150).all(|number| mount.syncs().contains(&format!("/out{number}>"))));
        },
    );
}

#[test]
fn rare_ways_to_change_a_file_are_undone() {
    let job = "
        import fcntl, struct
        names = 'hole zeroed cloned unappended copied'.split()
        hole, zeroed, cloned, unappended, copied = (os.open(name, os.O_RDWR) for name in names)
        fcntl.fcntl(unappended, fcntl.F_SETFL, os.O_APPEND)
        source, memory = os.open('source', 0), mmap.mmap(hole, 8192, prot=mmap.PROT_READ)
        commit()
        memory.madvise(mmap.MADV_REMOVE, 0, 4096)
        fcntl.ioctl(zeroed, 0x40305839, struct.pack('hhqqii16x', 0, 0, 0, 4096, 0, 0))
        fcntl.ioctl(cloned, 0x40049409, source)
        os.copy_file_range(source, copied, 99, 0, 10)
        try: os.pwritev(unappended, [b'new'], 0, 0x20)
        except OSError: os.truncate('unappended')
        die()";
    on("xfs", job, |project, _| {
        project.ok("for f in source hole zeroed cloned unappended copied; do head -c 16K /dev/urandom > $f; done");
        let before = project.tree();
        project.crash("job");
        let differ = |name: &&std::path::PathBuf| project.tree()[*name] != before[*name];
        assert_eq!(before.keys().filter(differ).count(), 5);
        project.ok("rm again; $NV recover s");
        assert!(project.tree() == before);
    });
}

#[test]
fn a_job_that_had_an_io_uring_is_not_resumed_unasked() {
    let project = project!(
        "commit(); ring = ctypes.CDLL(None).syscall(425, 4, bytes(120)); ring < 0 and sys.exit(77); die()"
    );
    if project.sh("job").status.code() == Some(77) {
        return skip("this machine has no io_uring");
    }
    project.refused("job").says("io_uring");
    project.sh("$NV recover s").success().says("some changes may be left");
}
