//! Real web servers: what their threads share is listed, and what they do not is forbidden.

use std::path::Path;

use crate::harness::skip;
use crate::harness::web::{APACHE, CIVETWEB, Server};

/// What the server says of sharing and violations while four clients fetch its page.
fn said(program: &str, options: &str) -> Option<Vec<String>> {
    if !Path::new(program).exists() {
        skip(&format!("{program} is not installed"));
        return None;
    }
    let server = Server::start(program, options, "");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert!((0..25).all(|_| server.serves_its_page())));
        }
    });
    Some(
        server
            .stop()
            .stderr
            .lines()
            .filter(|it| it.starts_with("nvthreads"))
            .map(Into::into)
            .collect(),
    )
}

#[test]
fn apache_shares_heaps_and_runs_with_private_stacks() {
    let Some(shared) = said(APACHE, "--private-stacks=report --private-heaps=report") else {
        return;
    };
    assert!(
        !shared.is_empty() && shared.iter().all(|line| line.contains("the heap of thread")),
        "{shared:#?}"
    );
    assert_eq!(said(APACHE, "--private-stacks"), Some(Vec::new()));
}

#[test]
fn civetweb_shares_nothing_and_runs_with_both() {
    for options in
        ["--private-stacks=report --private-heaps=report", "--private-stacks --private-heaps"]
    {
        assert_eq!(said(CIVETWEB, options).unwrap_or_default(), [""; 0]);
    }
}
