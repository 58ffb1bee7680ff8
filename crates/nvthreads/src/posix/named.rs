//! The functions of `nvthreads.h`.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::with_exposed_provenance_mut;

use libc::{EEXIST, EINVAL, ENOENT, ENOMEM, c_int};
use parking_lot::{Mutex, MutexGuard};
use pmo::heap::{Fault, MAX_NAME};

use super::launch::{ensure_store, is_traced};
use crate::engine::{Caller, caller, object_at};
use crate::heap;
use crate::settings::{Stage, stage};

/// Enough for any vector type and for a cache line.
const ALIGN: usize = 64;

pub struct Failure {
    pub errno: c_int,
    pub message: String,
}

impl Failure {
    pub(super) fn new(errno: c_int, message: impl Into<String>) -> Self {
        Self { errno, message: message.into() }
    }

    pub(super) fn in_child() -> Self {
        Self::new(libc::EPERM, "a forked child has only a copy of persistent memory, and no store")
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        let errno = match fault {
            Fault::Full(_) => ENOMEM,
            Fault::NotLive(_) => EINVAL,
            _ => libc::EBADMSG,
        };
        Self::new(errno, fault.to_string())
    }
}

/// An object's address and size.
type Found = (usize, usize);

/// Under `--persist process` objects are ordinary memory, which is saved like all else.
#[derive(Default)]
struct Ordinary {
    objects: BTreeMap<usize, Option<Vec<u8>>>,
    names: BTreeMap<Vec<u8>, Found>,
}

enum Backend {
    Engine(Caller),
    Ordinary(MutexGuard<'static, Ordinary>),
}

impl Backend {
    fn get() -> Result<Self, Failure> {
        static ORDINARY: Mutex<Ordinary> =
            Mutex::new(Ordinary { objects: BTreeMap::new(), names: BTreeMap::new() });
        if is_traced() {
            return Ok(Self::Ordinary(ORDINARY.lock()));
        }
        ensure_store().map(Self::Engine)
    }

    fn find(&self, name: &[u8]) -> Result<Found, Failure> {
        let found = match self {
            Self::Engine(caller) => caller
                .find(name)?
                .map(|name| (heap::address_of(&name.object), name.object.size as usize)),
            Self::Ordinary(ordinary) => ordinary.names.get(name).copied(),
        };
        found.ok_or_else(|| Failure::new(ENOENT, format!("no object is named {}", quoted(name))))
    }

    fn find_or_make(&mut self, name: Option<&[u8]>, size: usize) -> Result<Found, Failure> {
        let object = match (self, name) {
            (Self::Engine(caller), None) => caller.allocate(size, ALIGN, true)?,
            (Self::Engine(caller), Some(name)) => caller.named(name, size, ALIGN, 0)?.object,
            (Self::Ordinary(ordinary), name) => return ordinary.find_or_make(name, size),
        };
        Ok((heap::address_of(&object), object.size as usize))
    }
}

impl Ordinary {
    fn find_or_make(&mut self, name: Option<&[u8]>, size: usize) -> Result<Found, Failure> {
        if let Some(&found) = name.and_then(|name| self.names.get(name)) {
            return Ok(found);
        }
        // SAFETY: any size may be asked for. `calloc` leaves a large block untouched, and so unsaved.
        let block = unsafe { libc::calloc(size.saturating_add(ALIGN), 1) }.expose_provenance();
        if block == 0 {
            return Err(Fault::Full(size as u64).into());
        }
        let address = (block + 1).next_multiple_of(ALIGN);
        // SAFETY: the byte before the object is in the block.
        unsafe { with_exposed_provenance_mut::<u8>(address - 1).write((address - block) as u8) };
        self.objects.insert(address, name.map(<[u8]>::to_vec));
        self.names.extend(name.map(|name| (name.to_vec(), (address, size))));
        Ok((address, size))
    }

    unsafe fn free(&mut self, object: *mut u8) -> Option<()> {
        self.objects.remove(&object.addr())?.and_then(|name| self.names.remove(&name));
        libc::free(object.sub(object.sub(1).read().into()).cast());
        Some(())
    }
}

fn quoted(name: &[u8]) -> String {
    format!("\"{}\"", String::from_utf8_lossy(name))
}

unsafe fn name_at<'a>(name: *const c_char) -> Result<&'a [u8], Failure> {
    match (!name.is_null()).then(|| CStr::from_ptr(name).to_bytes()) {
        None => Err(Failure::new(EINVAL, "the name is NULL")),
        Some(name) if name.len() > MAX_NAME => Err(Failure::new(
            libc::ENAMETOOLONG,
            format!("a name has at most {MAX_NAME} bytes, and this has {}", name.len()),
        )),
        Some(name) => Ok(name),
    }
}

pub unsafe fn nvmalloc(size: usize, name: *const c_char) -> Result<*mut c_void, Failure> {
    let name = (!name.is_null()).then(|| name_at(name)).transpose()?;
    let (address, stored) = Backend::get()?.find_or_make(name, size)?;
    if stored != size {
        let name = quoted(name.unwrap_or_default());
        return Err(Failure::new(
            EEXIST,
            format!("the object named {name} has {stored} bytes, not {size}"),
        ));
    }
    Ok(with_exposed_provenance_mut(address))
}

pub unsafe fn nvfind(name: *const c_char, size: *mut usize) -> Result<*mut c_void, Failure> {
    let (address, stored) = Backend::get()?.find(name_at(name)?)?;
    if !size.is_null() {
        size.write(stored);
    }
    Ok(with_exposed_provenance_mut(address))
}

pub unsafe fn nvfree(object: *mut c_void) -> Result<c_int, Failure> {
    let unknown = || {
        Failure::new(EINVAL, format!("{object:p} is not a persistent object, or is already free"))
    };
    match Backend::get()? {
        _ if object.is_null() => {}
        Backend::Engine(caller) => {
            caller.free(&object_at(object.addr()).map_err(|_| unknown())?)?
        }
        Backend::Ordinary(mut ordinary) => ordinary.free(object.cast()).ok_or_else(unknown)?,
    }
    Ok(0)
}

pub unsafe fn nvrecover(
    destination: *mut c_void,
    size: usize,
    name: *const c_char,
) -> Result<c_int, Failure> {
    let name = name_at(name)?;
    let (address, stored) = Backend::get()?.find(name)?;
    if size > stored {
        return Err(Failure::new(
            EINVAL,
            format!("the object named {} has {stored} bytes, fewer than {size}", quoted(name)),
        ));
    } else if destination.is_null() && size > 0 {
        return Err(Failure::new(EINVAL, "the destination is NULL"));
    } else if destination.addr() != address {
        destination.copy_from(with_exposed_provenance_mut(address), size);
    }
    Ok(0)
}

pub fn crashed() -> Result<bool, Failure> {
    if stage() != Stage::Off && caller().is_none() {
        return Ok(false);
    }
    Ok(matches!(Backend::get()?, Backend::Engine(caller) if caller.crashed()))
}

pub fn nvcheckpoint() -> Result<c_int, Failure> {
    if is_traced() {
        // SAFETY: the call takes no memory.
        return match unsafe { libc::prctl(pmo::markers::COMMIT_REQUEST) } {
            0 => Ok(0),
            _ => Err(Failure::new(
                std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO),
                "nvcheckpoint cannot commit the process now; stderr says why",
            )),
        };
    }
    match Backend::get()? {
        Backend::Engine(caller) => caller.checkpoint().map(|()| 0).map_err(|cause| {
            Failure::new(libc::EBUSY, format!("nvcheckpoint cannot commit while {cause}"))
        }),
        Backend::Ordinary(_) => Ok(0),
    }
}
