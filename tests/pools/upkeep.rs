//! `nvthreads pool snapshot`, `gc` and `compact`, and the map in `info`.

use crate::harness::{self, Scratch, Watched};
use crate::{case, json, program};

#[test]
fn the_command_collects_compacts_and_rolls_back() {
    let scratch = Scratch::new();
    let pool = |arguments: &[&str]| scratch.nvthreads(["pool"]).args(arguments).finish();
    let number = |arguments: &[&str], key: &str| json(&scratch, arguments)[key].as_u64().unwrap();
    case(&scratch, "upkeep", "scatter").finish().success();
    assert_eq!(json(&scratch, &["snapshot", "pool", "до уборки"])["snapshot_of"], "pool");
    assert!(pool(&["snapshot", "pool"]).success().text().contains("до уборки"));
    assert!(pool(&["list"]).success().text().contains("до уборки (snapshot of pool)"));

    let found = &json(&scratch, &["gc"])["pools"][0];
    assert_eq!([&found["garbage_objects"], &found["garbage_bytes"]], [27_000, 27_000 * 24]);
    assert!(pool(&["gc", "pool"]).success().text().contains("and 26980 more"));
    assert_eq!(number(&["info", "pool"], "pinned_bytes"), 27_001 * 32);
    scratch.write("key", [1; 32]);
    pool(&["create", "secret", "--key-file", "key"]).success();
    pool(&["gc", "--free"]).exits(1).says("\"secret\" may refer to it");
    pool(&["gc", "--free", "--ignore-unread"]).success();
    pool(&["compact", "pool"]).success().says("no object was moved");
    pool(&["rm", "secret"]).success();

    let info = json(&scratch, &["info", "pool"]);
    assert_eq!([&info["used_bytes"], &info["pinned_bytes"]], [3001 * 32, 32]);
    let cells = info["map"].as_array().unwrap().iter();
    assert_eq!(info["free_bytes"], cells.map(|it| it["free_bytes"].as_u64().unwrap()).sum::<u64>());
    assert!(pool(&["info", "pool"]).success().text().contains("  ..mmmmmmmmmmmmmmmmm\n"));
    assert!(number(&["compact", "pool"], "disk_bytes") < info["disk_bytes"].as_u64().unwrap() / 4);
    assert!(pool(&["info", "pool"]).success().text().contains("  ..MM...............\n"));
    case(&scratch, "upkeep", "verify").finish().success();

    pool(&["snapshot", "pool", "до уборки", "--rollback"]).success();
    assert_eq!(number(&["info", "pool"], "objects"), 30_001);
    case(&scratch, "upkeep", "verify").finish().success();
    pool(&["snapshot", "до уборки", "pool", "--delete"]).exits(1).says("no snapshot");
    pool(&["snapshot", "pool", "до уборки", "--delete"]).success();
    assert_eq!(json(&scratch, &["snapshot", "pool", "--list"]), serde_json::json!([]));
    for action in ["snapshot", "compact", "gc"] {
        pool(&[action, "absent"]).exits(1).says("no pool is named");
    }
}

#[test]
fn a_pool_that_another_process_writes_can_be_snapshotted_but_not_changed() {
    let scratch = Scratch::new();
    let pool = |arguments: &[&str]| scratch.nvthreads(["pool"]).args(arguments).finish();
    let running = case(&scratch, "scale", "bank").start();
    running.wait_for("\n3\n");
    for snapshot in ["first", "second", "third"] {
        pool(&["snapshot", "till", snapshot]).success();
        assert_eq!(json(&scratch, &["check", snapshot])[0]["objects"], 2);
    }
    pool(&["compact", "till"]).exits(1).says("in use by process");
    pool(&["gc", "till", "--free"]).exits(1).says("in use by process");
    pool(&["snapshot", "till", "first", "--rollback"]).exits(1).says("in use by process");
    running.kill();
    pool(&["snapshot", "till", "first", "--rollback"]).success();
    assert_eq!(json(&scratch, &["gc", "till"])["pools"][0]["garbage_objects"], 0);
}

#[test]
fn a_snapshot_shares_blocks_where_there_are_reflinks() {
    const MOUNT: &str = "mkdir -p pools && mount -o loop xfs pools";
    const SCRIPT: &str = r#""$0" snapshots && rm -r pools/* && "$0" scatter &&
        "$1" pool snapshot pool saved && xfs_io -r -c 'fiemap -v' pools/saved/image &&
        "$1" pool gc --free && "$1" pool compact pool && "$1" pool check &&
        "$1" pool rm pool && "$1" pool snapshot pool saved --rollback && "$0" verify"#;
    if !harness::have("mkfs.xfs") {
        return;
    }
    let scratch = Scratch::new();
    std::fs::File::create(scratch.path("xfs")).unwrap().set_len(320 << 20).unwrap();
    scratch.command("mkfs.xfs").args(["-q", "-m", "reflink=1", "xfs"]).finish().success();
    let private = |script: &str| {
        let mut command = scratch.command("unshare");
        command.args(["--mount", "sh", "-c", script]).arg(program("upkeep")).arg(scratch.binary());
        command
    };
    if !private(MOUNT).output().is_ok_and(|done| done.status.success()) {
        return harness::skip("no private XFS can be mounted here");
    }
    let text = private(&format!("{MOUNT} && {SCRIPT}")).finish().success().text();
    // This flag marks an extent as shared.
    assert!(text.contains(" 0x200"), "{text}");
}
