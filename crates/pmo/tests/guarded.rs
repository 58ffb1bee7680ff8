//! Guarded pools from Rust.

use pmo::domains::{Guarantee, Rights};
use pmo::{Home, Oid, Pool};

#[test]
fn a_guarded_pool_opens_for_its_own_work_and_by_permit() {
    let scratch = tempfile::tempdir().unwrap();
    let home = Home::at(scratch.path()).unwrap();
    let options = Pool::options().home(&home);
    // This program does not interpose, so it cannot have keys on any CPU.
    let refusal = options.clone().guarded(Guarantee::PerThread).create("vault").unwrap_err();
    assert_eq!((refusal.errno(), home.names().unwrap().len()), (libc::ENOTSUP, 0));

    let vault = options.clone().guarded(Guarantee::best()).create("vault").unwrap();
    let secret = vault.root(|_| Ok(7_u64)).unwrap();
    vault.transaction(|tx| tx.set(secret, &8)).unwrap();
    assert_eq!(vault.read(|view| view.get(secret)).unwrap(), 8);

    let index = options.create("index").unwrap();
    let link = index.root::<Oid<u64>>(|_| Ok(secret)).unwrap();
    let follow = || index.read(|view| view.get(view.get(link)?)).map_err(|error| error.errno());
    assert_eq!(follow(), Err(libc::EACCES));
    let open = vault.permit(Rights::Read).unwrap();
    assert_eq!(follow(), Ok(8));
    drop(open);
    assert_eq!(follow(), Err(libc::EACCES));
    assert_eq!(index.permit(Rights::Read).err().unwrap().errno(), libc::EINVAL);
}
