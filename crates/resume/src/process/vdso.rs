//! The kernel's code in the process, whose functions the program knows by their old addresses.
//!
//! If the kernel has the same code, it is moved there. If not, or if the clocks must be shifted
//! without a time namespace, ordinary memory takes its place, with a jump at each function.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use elf::ElfBytes;
use elf::endian::LittleEndian;
use libc::*;
use procfs_core::process::{MMapPath, MemoryMap};
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use super::ADDRESS_LIMIT;
use crate::error::{Error, Result};
use crate::intercept::clocks::Clocks;
use crate::sys::memory::Memory;
use crate::sys::stubs;
use crate::sys::task::Task;
use crate::trace::remote::Remote;

/// Where in the page of stubs the jumps to the new functions begin, and the size of each.
const JUMPS: usize = 1024;
const JUMP: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub struct Vdso {
    /// The code, and the pages of data that must keep their distance from it.
    parts: Vec<Range<u64>>,
    pub address: u64,
    /// An image holds it once for all processes.
    #[serde(skip)]
    pub code: Arc<[u8]>,
    stand_in: Option<StandIn>,
}

/// Memory that has replaced the vDSO which the program started with.
#[derive(Clone, Serialize, Deserialize)]
pub struct StandIn {
    stubs: u64,
    functions: Vec<String>,
}

/// Whether `map` belongs to the vDSO.
pub fn is_part(map: &MemoryMap) -> bool {
    match &map.pathname {
        MMapPath::Other(name) => name.starts_with("vvar"),
        name => matches!(name, MMapPath::Vdso | MMapPath::Vvar),
    }
}

impl Vdso {
    pub fn find(task: Task, maps: &[MemoryMap]) -> Result<Self> {
        let code = maps.iter().find(|map| map.pathname == MMapPath::Vdso);
        let (address, end) = code.ok_or(io::Error::other("it has no vDSO"))?.address;
        let parts = maps.iter().filter(|map| is_part(map)).map(|map| map.address.0..map.address.1);
        let code = Memory(task).read_bytes(address, (end - address) as usize)?;
        Ok(Self { parts: parts.collect(), address, code: code.into(), stand_in: None })
    }

    pub fn is_sound(&self) -> bool {
        let bounds = self.parts.iter().flat_map(|part| [part.start, part.end]);
        bounds.chain([ADDRESS_LIMIT]).is_sorted()
            && self
                .parts
                .contains(&(self.address..self.address.saturating_add(self.code.len() as u64)))
            && self.stand_in.as_ref().is_none_or(|stand_in| stand_in.stubs < ADDRESS_LIMIT)
    }

    pub fn span(&self) -> Range<u64> {
        self.parts[0].start..self.parts[self.parts.len() - 1].end
    }

    /// The address of a `syscall` instruction.
    pub fn gadget(&self) -> u64 {
        let offset = self.code.windows(2).position(|pair| pair == [0x0f, 0x05]);
        self.address + offset.expect("clock_gettime falls back on the system call") as u64
    }

    /// Moves it, even from under `remote`, which runs its calls in it.
    pub fn move_to(&mut self, remote: &mut Remote, start: u64) -> io::Result<()> {
        let distance = start.wrapping_sub(self.span().start);
        for index in 0..self.parts.len() {
            let Range { start: from, end } = self.parts[index];
            let (to, len) = (from.wrapping_add(distance), end - from);
            remote
                .call(SYS_mremap, &[from, len, len, (MREMAP_MAYMOVE | MREMAP_FIXED) as u64, to])?;
            self.parts[index] = to..to + len;
            if from == self.address {
                self.address = to;
                remote.gadget = self.gadget();
            }
        }
        Ok(())
    }

    /// Makes this one, of the new process, serve in place of `old`, with the clocks shifted by
    /// `shift`. `is_inside` tells whether a thread was stopped in the middle of the old one.
    pub fn replace(
        &mut self,
        old: &Self,
        remote: &mut Remote,
        shift: Clocks,
        is_inside: bool,
    ) -> Result<()> {
        let layout = |vdso: &Self| -> Vec<_> {
            vdso.parts
                .iter()
                .map(|part| (part.start - vdso.span().start, part.end - part.start))
                .collect()
        };
        let is_same = self.code == old.code && layout(self) == layout(old);
        self.stand_in = old.stand_in.clone();
        if is_same && (shift == Clocks::default() || old.stand_in.is_some()) {
            self.move_to(remote, old.span().start)?;
        } else if is_inside {
            return Err(Error::Refused(
                "the program was stopped inside code of a kernel that is gone".into(),
            ));
        } else if old.stand_in.is_none() {
            self.stand_in = Some(old.build_stand_in(remote)?);
        }
        self.stand_in.as_ref().map_or(Ok(()), |stand_in| stand_in.aim_at(self, remote, shift))
    }

    fn build_stand_in(&self, remote: &Remote) -> Result<StandIn> {
        let Range { start, end } = self.span();
        let (access, flags) = (PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED);
        remote.call(SYS_mmap, &[start, end - start, access as u64, flags as u64, !0])?;
        let stubs = self.parts.iter().map(|part| part.start).find(|&part| part != self.address);
        let stubs = stubs.ok_or(io::Error::other("its vDSO had no data page"))?;
        let (mut code, functions) = (self.code.to_vec(), self.functions()?);
        for (index, (_, address)) in functions.iter().enumerate() {
            let distance = (stubs + (JUMPS + index * JUMP) as u64).wrapping_sub(address + 5) as u32;
            let jump = [&[0xe9], distance.as_bytes()].concat();
            code[(address - self.address) as usize..][..5].copy_from_slice(&jump);
        }
        remote.memory().write(self.address, &code[..])?;
        Ok(StandIn { stubs, functions: functions.into_iter().map(|function| function.0).collect() })
    }

    /// The name and address of each function, without its alias.
    fn functions(&self) -> io::Result<Vec<(String, u64)>> {
        let file = ElfBytes::<LittleEndian>::minimal_parse(&self.code).map_err(io::Error::other)?;
        let table = file.dynamic_symbol_table().map_err(io::Error::other)?;
        let (symbols, names) = table.ok_or(io::Error::other("the vDSO has no symbols"))?;
        let functions = symbols.iter().filter(|symbol| symbol.st_symtype() == elf::abi::STT_FUNC);
        let named = |symbol: elf::symbol::Symbol| {
            let name = names.get(symbol.st_name as usize).ok()?.strip_prefix("__vdso_")?;
            self.code.get(symbol.st_value as usize..)?.get(..5)?;
            Some((name.to_owned(), self.address + symbol.st_value))
        };
        Ok(functions.filter_map(named).collect())
    }
}

impl StandIn {
    fn aim_at(&self, new: &Vdso, remote: &Remote, shift: Clocks) -> Result<()> {
        let functions = new.functions()?;
        let find = |name: &str| {
            let found = functions.iter().find(|function| function.0 == name);
            found.map_or(self.stubs + stubs::MISSING, |function| function.1)
        };
        let mut page = [stubs::code(), find("clock_gettime").as_bytes()].concat();
        (0..stubs::CLOCKS as i32).for_each(|clock| page.extend(shift.of(clock).as_bytes()));
        for (index, name) in self.functions.iter().enumerate() {
            let target = match name.as_str() {
                "clock_gettime" => self.stubs + stubs::SHIFTED_CLOCK,
                // Its state in the program's memory has a form that only the old kernel knows.
                "getrandom" => self.stubs + stubs::GETRANDOM,
                name => find(name),
            };
            const JUMP_TO_NEXT_WORD: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
            page.resize(JUMPS + index * JUMP, 0);
            page.extend(JUMP_TO_NEXT_WORD.iter().chain(target.as_bytes()));
        }
        Ok(remote.memory().write(self.stubs, &page[..])?)
    }
}
