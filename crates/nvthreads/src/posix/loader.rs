//! What `dlopen` needs: a record of where the plugin is, and that its calls reach this library.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::Once;

use elf::abi;
use libc::Elf64_Sym;
use pmo::PAGE;

use super::launch::is_traced;
use super::real::{DISPLACED, find, next};
use crate::isolated::state::current;
use crate::os::objects::{self, Object};
use crate::os::stop;
use crate::{code, isolated, shared};

/// The libraries for whose functions this one stands in.
const PROVIDERS: [&str; 3] = ["libc.so", "libgomp.so", "libstdc++.so"];

/// Returns the next `dlopen`. The export jumps there, since its caller decides where it searches.
pub extern "C" fn before_dlopen(_path: usize, flags: c_int) -> usize {
    static REDIRECTED: Once = Once::new();
    if flags & libc::RTLD_DEEPBIND != 0 && !is_traced() {
        // SAFETY: each symbol comes to stand for a function with the same contract.
        REDIRECTED.call_once(|| unsafe { redirect_providers() });
    }
    if let Some(local) = current().filter(|_| isolated::has_store() && code::is_mended()) {
        local.holdings().after_loading.set(Some(code::note_loaded));
        local.insist();
    }
    shared::note_loading();
    find("dlopen\0")
}

/// Under `RTLD_DEEPBIND` a plugin finds glibc's `malloc` and locks before these. It would free
/// persistent blocks there, and take locks past their tokens. So the providers' own symbols are
/// made to lead here.
unsafe fn redirect_providers() {
    let own = objects::own();
    let handle = libc::dlopen(own.path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
    let is_provider =
        |it: &Object| PROVIDERS.iter().any(|name| it.name().starts_with(name.as_bytes()));
    let (mut displaced, mut changes) = (Vec::new(), Vec::new());
    for provider in objects::loaded().into_iter().filter(is_provider) {
        for (symbol, name) in functions(&provider) {
            let theirs = provider.base + (*symbol).st_value as usize;
            let ours = libc::dlsym(handle, name.as_ptr()).addr();
            // Another preloaded library in between would find this one as the next, and go round.
            if own.code.contains(&ours) && next(name).addr() == theirs {
                displaced.push((CString::from(name), theirs));
                let is_code = provider.code.contains(&symbol.addr());
                changes.push((symbol, ours.wrapping_sub(provider.base), is_code));
            }
        }
    }
    DISPLACED.get_or_init(|| displaced);
    for (symbol, value, is_code) in changes {
        let place = &raw mut (*symbol).st_value;
        let page: *mut c_void = place.map_addr(|at| at & !(PAGE - 1)).cast();
        let prot = libc::PROT_READ | if is_code { libc::PROT_EXEC } else { 0 };
        if libc::mprotect(page, PAGE, prot | libc::PROT_WRITE) != 0 {
            let cause = std::io::Error::last_os_error();
            stop(format_args!(
                "cannot load a plugin with RTLD_DEEPBIND ({cause}): use --persist process"
            ));
        }
        place.write_volatile(value as u64);
        libc::mprotect(page, PAGE, prot);
    }
}

/// The functions that a library defines. Its symbols end where its next table begins.
unsafe fn functions(object: &Object) -> impl Iterator<Item = (*mut Elf64_Sym, &'static CStr)> {
    let [start, names] =
        [abi::DT_SYMTAB, abi::DT_STRTAB].map(|tag| object.address(tag).unwrap_or(0));
    let others = [abi::DT_STRTAB, abi::DT_VERSYM, abi::DT_GNU_HASH, abi::DT_HASH];
    let others = others.into_iter().filter_map(|tag| object.address(tag));
    let end = others.filter(|&other| other > start).min().unwrap_or(start);
    let first = with_exposed_provenance_mut::<Elf64_Sym>(start);
    let symbols = (0..(end - start) / size_of::<Elf64_Sym>()).map(move |index| first.add(index));
    symbols
        .filter(|&it| (*it).st_shndx != abi::SHN_UNDEF && (*it).st_info & 15 == abi::STT_FUNC)
        .map(move |it| {
            (it, CStr::from_ptr(with_exposed_provenance(names + (*it).st_name as usize)))
        })
}
