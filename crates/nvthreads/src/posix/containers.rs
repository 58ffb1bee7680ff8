//! PetaMem's containers and private domains, which are views and domains.

use std::ops::Range;

use pmo::{Error, Result};

use super::named::Failure;
use crate::isolated::smv::{self, ALL, ALLOCATE, Refusal};
use crate::isolated::state::{Local, current};
use crate::os::stop;

/// The views of this run, as spaces use them.
pub struct Views;

fn call<T>(work: impl FnOnce(&Local) -> Result<T, Refusal>) -> Result<T> {
    let off =
        "private domains need the views of smv.h: call smv_main_init before petamem_main_init";
    let local =
        current().filter(|_| smv::is_on()).ok_or_else(|| Error::refused(libc::EPERM, off))?;
    work(local).map_err(|refusal| Error::refused(refusal.errno(), refusal.to_string()))
}

impl pmo::pool::Views for Views {
    fn create_domain(&self) -> Result<i32> {
        call(smv::create_domain).map(|domain| domain as i32)
    }

    fn kill_domain(&self, domain: i32) -> Result<()> {
        call(|local| smv::kill_domain(local, domain as u32))
    }

    fn cover(&self, domain: i32, range: Range<usize>) -> Result<()> {
        call(|local| smv::cover(local, domain as u32, range))
    }

    fn uncover(&self, range: Range<usize>) {
        call(|local| smv::uncover(local, range)).unwrap_or_else(|cause| {
            stop(format_args!("cannot release a private variable: {cause}"))
        });
    }

    fn may_allocate(&self, domain: i32) -> bool {
        call(|local| Ok(smv::privileges_here(local, domain as u32)))
            .is_ok_and(|privileges| privileges & ALLOCATE != 0)
    }

    fn is_master(&self) -> bool {
        call(smv::check_master).is_ok()
    }

    fn with_all_open(&self, work: &mut dyn FnMut()) {
        match current() {
            Some(local) => smv::with_all_open(local, work),
            None => work(),
        }
    }
}

/// Gives a container exactly these privileges on a domain.
pub fn set_privileges(domain: u32, container: u32, privileges: u32) -> Result<u32, Failure> {
    super::smv::change_privileges(domain, container, privileges, ALL & !privileges)
}
