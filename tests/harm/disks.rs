//! A small disk: the last commit stays, and the job has the room first.

use crate::harness::Scratch;
use crate::mounts::Mount;
use crate::project::Project;

fn on_a_small_disk(job: &str, test: impl FnOnce(&Project)) {
    if let Some(mount) = Mount::new("tmpfs,size=48m")
        && let Some(project) = Project::within(Scratch::under(mount.top()), job)
    {
        test(&project);
    }
}

#[test]
fn a_commit_leaves_room_for_the_job_s_own_writes() {
    for memory in [30, 80] {
        let job = format!(
            "
        memory = os.urandom({memory} << 20)
        with open('out', 'wb', 0) as out:
            for _ in range(400): assert out.write(bytes(50000)) == 50000; time.sleep(.002)
            assert ctypes.CDLL(None).prctl(0x4e565443) != 0"
        );
        on_a_small_disk(&job, |project| {
            project.sh("$NV run --sync 50ms -- $JOB").success().says("leave the job room");
        });
    }
}

#[test]
fn the_last_commit_outlasts_many_changes_on_a_full_disk() {
    let job = "
        commit()
        if not again():
            os.write(2, b'hanging')
            while not os.path.exists('full'): time.sleep(.01)
        for number in range(1000): write('f%d' % number, '', 'x'); say(number)
        die()";
    on_a_small_disk(job, |project| {
        let running = project.start("--store s --sync 1h -- $JOB");
        project.sh("cat /dev/zero > filler; touch full");
        running.finish();
        let resumed =
            project.sh("rm filler; touch again; job").success().says("rolled back 1000 files");
        assert_eq!(resumed.text().lines().count(), 1000);
    });
}

#[test]
fn a_removed_file_does_not_hold_the_room_that_the_job_needs() {
    let job = "
        os.remove('old')
        for _ in range(30000):
            if os.statvfs('.').f_bavail > 30 << 8: break
            time.sleep(.01)
        write('new', 'x' * (30 << 20))";
    on_a_small_disk(job, |project| drop(project.ok("head -c 30M /dev/zero > old; job")));
}

#[test]
fn holes_take_no_room_in_the_store_or_after_a_rollback() {
    on_a_small_disk("commit(); write('sparse', ''); die()", |project| {
        project.crash("truncate -s 512M sparse; echo end >> sparse; job");
        let script = "$NV recover s > /dev/null; stat -c %s sparse; tail -c 4 sparse; du -m sparse";
        assert_eq!(project.ok(script), "536870916\nend\n1\tsparse\n");
    });
}
