//! A job continues from a mirror in S3. Every server here is the test's own, on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use rustix::process::Signal;

use crate::harness::corpus::lines;
use crate::harness::minio::{self, KEY, Minio, SECRET};
use crate::harness::{self, Watched, wait_until};
use crate::mirror::{LOOK, await_mirror, churning};
use crate::site::Site;

const RUN: &str = "mkdir -p w; cd w; exec nvthreads run --mirror s3://jobs/a/b -- bash ~/count";

#[test]
#[ignore = "starts MinIO"]
fn a_job_that_is_deleted_twenty_times_finishes_from_minio() {
    if !harness::have("minio") {
        return;
    }
    let ((site, expected), mut minio) = (churning(300), Minio::start());
    let run = "mkdir w; cd w; exec nvthreads run --sync 50ms --mirror s3://jobs/churn -- bash ~/churn 300 >out";
    let pause = |most: u64| std::thread::sleep(Duration::from_millis(fastrand::u64(..most)));
    site.0.write("hold", "");
    for life in 0..20 {
        let running = minio.serve(&mut site.shell(run)).start();
        // Every fourth life may end while it is still being fetched.
        if life % 4 != 3 {
            running.wait_for_error(if life == 0 { "round 2" } else { "resuming" });
        }
        if life % 4 == 0 {
            wait_until("it is mirrored", || {
                site.list("w")[0]["mirror_sent_bytes"].as_u64() > Some(0)
            });
        }
        if life % 5 == 1 {
            pause(200);
            minio.kill();
            pause(500);
            minio.restart();
        }
        pause(800);
        assert!(!running.has_ended(), "{}", running.errors());
        running.kill();
        site.ok("rm -rf w");
    }
    site.ok("rm hold");
    let done = minio.serve(&mut site.shell(run)).finish().says("resuming").success();
    assert!(!done.stderr.contains("round 2\n"), "{done}");
    assert_eq!(site.ok(&format!("cd w; {LOOK}; cat out")), expected);
    assert_eq!(minio.objects("churn").iter().filter(|name| name.starts_with("commit")).count(), 1);
}

#[test]
#[ignore = "starts MinIO"]
fn minio_may_hang_and_fences_a_second_writer() {
    if !harness::have("minio") {
        return;
    }
    let (site, minio) = (Site::new(), Minio::start());
    for (variable, value, cause) in [
        ("AWS_SECRET_ACCESS_KEY", "a-wrong-secret", "SignatureDoesNotMatch"),
        ("AWS_ACCESS_KEY_ID", "a-wrong-key", "InvalidAccessKeyId"),
        ("NVTHREADS_MIRROR", "s3://absent/a", "NoSuchBucket"),
    ] {
        let mut command = site.shell("nvthreads run -- true");
        minio.serve(&mut command).env("NVTHREADS_MIRROR", "s3://jobs/a").env(variable, value);
        let done = command.finish().says(cause).exits(125);
        assert!(
            ![KEY, SECRET, "a-wrong"].iter().any(|secret| done.stderr.contains(secret)),
            "{done}"
        );
    }
    let first = minio.serve(&mut site.shell(&RUN.replace("run", "run --sync 1h"))).start();
    first.wait_for_error("halfway");
    await_mirror(&site, "w");
    minio.signal(Signal::STOP);
    site.ok("for _ in 1 2 3; do nvthreads commit w/.nvthreads/*; done");
    assert!(site.ok("nvthreads list w").contains("s3://jobs/a/b lags by"));
    minio.signal(Signal::CONT);
    await_mirror(&site, "w");

    let second = minio.serve(&mut site.shell(&RUN.replace(" w;", " v;"))).start();
    second.wait_for_error("resuming");
    await_mirror(&site, "v");
    site.ok("nvthreads commit w/.nvthreads/*");
    first.wait_for_error("another run has taken it over");
    site.go();
    [first, second].into_iter().for_each(|running| drop(running.finish().success()));
    assert_eq!(site.text("v/out"), lines(20));
}

#[test]
fn a_refusal_shows_no_credentials_and_starts_nothing() {
    let (site, server) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = server.local_addr().unwrap().port();
    // Like Amazon's, its answer repeats the request.
    let serving = std::thread::spawn(move || {
        let mut client = server.accept().unwrap().0;
        let lines = BufReader::new(&client).lines().map(Result::unwrap);
        let request: String = lines.take_while(|line| !line.is_empty()).collect();
        let body = format!(
            "<Error><Code>AccessDenied</Code><Message>not {KEY}</Message><Request>{request}</Request></Error>"
        );
        write!(client, "HTTP/1.1 403 Forbidden\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        request
    });
    let attempt = |script: &str, cause: &str| {
        let mut command = site.shell(script);
        let done = minio::aim(&mut command, port).env("AWS_SESSION_TOKEN", "a-token").finish();
        assert!(
            ![KEY, SECRET, "a-token", "hunter2"].iter().any(|secret| done.stderr.contains(secret)),
            "{done}"
        );
        done.says(cause).exits(125);
    };
    attempt(RUN, "s3://jobs/a/b cannot be reached: AccessDenied");
    assert!(serving.join().unwrap().contains(KEY));
    attempt(RUN, "s3://jobs/a/b cannot be reached");
    attempt(&RUN.replace("//", "//me:hunter2@"), "the name of a bucket");
    attempt(
        &format!("AWS_ENDPOINT_URL=http://me:hunter2@127.0.0.1:{port}; {RUN}"),
        "no credentials in it",
    );
    assert!(!site.has("w/out"));
}

#[test]
fn the_library_has_no_s3_client() {
    let has_client = |path: &std::path::Path| {
        let (bytes, mark) = (std::fs::read(path).unwrap(), b"AWS4-HMAC-SHA256");
        bytes.windows(mark.len()).any(|window| window == mark)
    };
    assert!(has_client(env!("CARGO_BIN_EXE_nvthreads").as_ref()));
    assert!(!has_client(&harness::prefix().join("lib/libnvthreads.so")));
}
