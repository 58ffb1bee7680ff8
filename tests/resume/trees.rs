//! Jobs of many processes, killed at random, leave exactly the files of an undisturbed run.
//!
//! Each is resumed 20 times with namespaces and 20 times without. The slower ones run with
//! `cargo test --test resume trees:: -- --ignored`.

use std::fs;
use std::process::Command;

use crate::harness::{self, Watched, have};
use crate::job::{Job, MACHINES};
use crate::kills::{INTO_OUT, survives, with_input};

fn survives_anywhere(make: impl Fn() -> Job) {
    for machine in MACHINES {
        survives(20, || make().on(machine));
    }
}

fn script(text: &str) -> Job {
    Job::new(&["bash", "-ec", &format!("set -o pipefail; {text}")]).in_shell(INTO_OUT)
}

fn with_file(job: Job, name: &str, text: impl AsRef<[u8]>) -> Job {
    job.scratch.write(name, text);
    job
}

#[test]
fn a_script() {
    let job = || Job::new(&["bash", "script.sh", "20"]).in_shell(INTO_OUT);
    survives_anywhere(|| with_file(job(), "script.sh", include_str!("programs/script.sh")));
}

#[test]
fn random_trees() {
    let seed = fastrand::u32(..).to_string();
    println!("seed {seed}");
    survives_anywhere(|| Job::of_c("forest", &[], &[&seed, "60"]).in_shell(INTO_OUT));
}

#[test]
#[ignore = "slow"]
fn tar_into_zstd() {
    let pipeline = "tar --mtime=@0 -c in in | zstd -q -9 -T2 -B1M > in.tar.zst";
    if have("zstd") {
        survives_anywhere(|| with_input(16, &["bash", "-c", pipeline]));
    }
}

fn pool(method: &str) {
    let job = || Job::new(&["python3", "-B", "pool.py", method, "1000"]).in_shell(INTO_OUT);
    if have("python3") {
        survives_anywhere(|| with_file(job(), "pool.py", include_str!("programs/pool.py")));
    }
}

#[test]
#[ignore = "slow"]
fn multiprocessing_by_fork() {
    pool("fork");
}

#[test]
#[ignore = "slow"]
fn multiprocessing_by_spawn_and_by_a_server() {
    pool("spawn");
    pool("forkserver");
}

#[test]
#[ignore = "slow"]
fn make() {
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/resume/programs");
    let rules = "all: family forest kernel odd shuffle waits\nCFLAGS = -O2\n";
    survives_anywhere(|| {
        let job = with_file(Job::new(&["make", "-j2", "-s"]).in_shell(INTO_OUT), "Makefile", rules);
        for source in fs::read_dir(sources).unwrap().map(Result::unwrap) {
            job.scratch.write(source.file_name(), fs::read(source.path()).unwrap());
        }
        job
    });
}

#[test]
#[ignore = "slow"]
fn rsync() {
    let steps = "mkdir from; split -b 200k in from/; rsync -az --bwlimit=8M from/ to/; rev in | split -b 200k - from/
        rsync -a --checksum --no-whole-file from/ to/";
    if have("rsync") {
        survives_anywhere(|| with_input(16, &["bash", "-ec", steps]));
    }
}

#[test]
#[ignore = "slow"]
fn minimap2_into_samtools() {
    let mut random = fastrand::Rng::with_seed(1);
    let genome: String =
        (0..1_000_000).map(|_| random.choice(['A', 'C', 'G', 'T']).unwrap()).collect();
    let read = |number| format!(">{number}\n{}\n", &genome[random.usize(..999_000)..][..1000]);
    let reads: String = (0..8000).map(read).collect();
    let pipeline = "minimap2 -t2 -K 500k -a genome.fa reads.fa 2> /dev/null | samtools sort -m 2M -T part -o sorted.bam 2> /dev/null";
    if have("minimap2") && have("samtools") {
        survives_anywhere(|| {
            with_file(
                with_file(script(pipeline), "reads.fa", &reads),
                "genome.fa",
                format!(">g\n{genome}\n"),
            )
        });
    }
}

const MELT: &str = "units lj\natom_style atomic\nlattice fcc 0.8442\nregion box block 0 8 0 8 0 8\ncreate_box 1 box
create_atoms 1 box\nmass 1 1.0\nvelocity all create 3.0 87287\npair_style lj/cut 2.5\npair_coeff 1 1 1.0 1.0 2.5
fix 1 all nve\ndump 1 all atom 100 melt.dump\nrun 1500\n";
const OPEN_MPI: &str =
    "mpirun.openmpi --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 -np 2";

#[test]
#[ignore = "slow"]
fn lammps_alone_and_under_mpirun() {
    for launcher in ["", OPEN_MPI].into_iter().filter(|_| have("lmp")) {
        let command = format!("{launcher} lmp -in melt -log none -screen none");
        survives_anywhere(|| with_file(script(&command), "melt", MELT));
    }
}

fn ring(compiler: &str, launchers: [&str; 2]) {
    if !have(compiler) {
        return;
    }
    let built = tempfile::tempdir().unwrap();
    let (source, program) = (
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/resume/programs/ring.c"),
        built.path().join("ring"),
    );
    Command::new(compiler)
        .args(["-Wall", "-Wextra", "-Werror", source, "-o"])
        .arg(&program)
        .finish()
        .success();
    for launcher in launchers {
        survives_anywhere(|| {
            let job = script(&format!("{launcher} ./ring 2000"));
            job.scratch.adopt(&program);
            job
        });
    }
}

#[test]
#[ignore = "slow"]
fn open_mpi_over_shared_memory_and_tcp() {
    let over = |way| format!("{OPEN_MPI} --mca pml ob1 --mca btl self,{way}");
    ring("mpicc.openmpi", [&over("vader"), &over("tcp --mca btl_tcp_if_include lo")]);
}

#[test]
#[ignore = "slow"]
fn mpich_over_shared_memory_and_tcp() {
    let over_tcp = "MPIR_CVAR_NOLOCAL=1 UCX_TLS=tcp,self UCX_NET_DEVICES=lo mpirun.mpich -np 2";
    ring("mpicc.mpich", ["mpirun.mpich -np 2", over_tcp]);
}

/// The transactions are random, so only their number and their sums can be compared.
#[test]
#[ignore = "slow"]
fn postgresql_with_pgbench() {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let Some(tools) = versions.map(|version| version.path().join("bin")).max() else {
        return harness::skip("PostgreSQL is not installed");
    };
    let steps = format!(
        "export PATH={}:$PATH PGHOST=$PWD PGDATABASE=postgres PGDATA=$PWD/data
        initdb --no-sync > /dev/null
        pg_ctl -s -l data/log -o \"-k $PWD -c listen_addresses= -c shared_buffers=16MB\" start
        pgbench -iq 2> /dev/null; pgbench -n -c 3 -t 1000 > /dev/null
        psql -Atc 'SELECT count(*), sum(delta) = ALL (SELECT sum(abalance) FROM pgbench_accounts
            UNION SELECT sum(tbalance) FROM pgbench_tellers UNION SELECT sum(bbalance) FROM pgbench_branches)
            FROM pgbench_history' | grep -x '3000|t'
        pg_ctl -s stop; rm -r data",
        tools.display()
    );
    survives_anywhere(|| script(&steps));
}
