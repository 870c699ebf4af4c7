//! The objects in this process, from the list that the dynamic linker keeps for debuggers.

use core::{iter, ptr, slice};

use super::strings::{Array, string};
use crate::bytes::file_name;
use crate::elf::Object;

/// The public start of `struct link_map`.
#[repr(C)]
pub struct Loaded {
    pub base: usize,
    pub name: *const u8,
    dynamic: *const [usize; 2],
    next: *const Loaded,
}

/// The start of `struct r_debug`.
#[repr(C)]
struct Debug {
    version: i32,
    first: *const Loaded,
}

/// All that the loader takes from other objects. The symbols are weak, so that it loads beside any libc.
#[repr(C)]
struct Imports {
    glibc: *const Debug,
    musl: *const *const Debug,
    environ: *const Array,
}

#[cfg(preload)]
core::arch::global_asm!(
    ".weak _r_debug, _dl_debug_addr, environ",
    ".pushsection .data.rel.ro, \"aw\"",
    ".globl outrigger_imports",
    ".hidden outrigger_imports",
    ".balign 8",
    "outrigger_imports: .quad _r_debug, _dl_debug_addr, environ",
    ".popsection",
);

unsafe extern "C" {
    safe static outrigger_imports: Imports;
}

/// libc's `environ`, which is null until libc has started.
pub fn environ() -> Array {
    // SAFETY: it is libc's variable, if it is not null.
    unsafe { outrigger_imports.environ.as_ref().copied().unwrap_or(ptr::null()) }
}

/// All objects in the order of their loading, from the program on.
#[derive(Clone, Copy)]
pub struct Objects<'a>(Option<&'a Loaded>);

impl<'a> Objects<'a> {
    /// # Safety
    /// No object that is visited may be unloaded during `'a`.
    pub unsafe fn new() -> Objects<'a> {
        let Imports { glibc, musl, .. } = outrigger_imports;
        // SAFETY: the dynamic linker has filled these in before it runs any code of ours.
        unsafe {
            Objects(glibc.as_ref().or_else(|| musl.as_ref()?.as_ref()).and_then(|debug| debug.first.as_ref()))
        }
    }

    pub fn iter(self) -> impl Iterator<Item = &'a Loaded> {
        // SAFETY: that of `new`.
        iter::successors(self.0, |object| unsafe { object.next.as_ref() })
    }

    /// The loader, and all that follow it.
    pub fn onward_from_loader(self) -> impl Iterator<Item = &'a Loaded> {
        self.iter().skip_while(|object| !object.is_loader())
    }

    /// The program, and what is preloaded before the loader.
    pub fn before_loader(self) -> impl Iterator<Item = &'a Loaded> {
        self.iter().take_while(|object| !object.is_loader())
    }

    /// The object that holds this code, if any does.
    pub fn at(self, address: usize) -> Option<&'a Loaded> {
        self.iter().filter(|object| object.base <= address).max_by_key(|object| object.base)
    }
}

impl Loaded {
    fn is_loader(&self) -> bool {
        unsafe extern "C" {
            safe static _DYNAMIC: [usize; 2];
        }
        ptr::eq(self.dynamic, &_DYNAMIC)
    }

    /// Empty for the program itself.
    pub fn path(&self) -> &[u8] {
        // SAFETY: the name lives as long as the object.
        unsafe { string(self.name) }.unwrap_or_default()
    }

    /// What other objects ask for it by.
    pub fn known_as(&self) -> &[u8] {
        self.soname().unwrap_or_else(|| file_name(self.path()))
    }
}

impl Object for Loaded {
    fn entries(&self) -> impl Iterator<Item = (usize, usize)> {
        // SAFETY: the section goes on to an entry with the tag 0.
        let entry = |index| (!self.dynamic.is_null()).then(|| unsafe { self.dynamic.add(index).read() });
        (0..).map_while(entry).map(|[tag, value]| (tag, value)).take_while(|&(tag, _)| tag != 0)
    }

    fn read(&self, address: usize, length: usize) -> Option<&[u8]> {
        // glibc adds the base to the addresses in a dynamic section that it can write. The vDSO's it can't, and gVisor
        // and kernels before 3.16 link that at the top of the address space.
        let is_relative = address < self.base || address.cast_signed() < 0;
        let start = if is_relative { self.base.wrapping_add(address) } else { address };
        // SAFETY: the address is from tables that the dynamic linker itself follows.
        Some(unsafe { slice::from_raw_parts(start as *const u8, length) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_may_be_linked_at_the_top_of_the_address_space() {
        let (linked, contents) = (0xffff_ffff_ff70_0000, b"vdso");
        let base = contents.as_ptr().expose_provenance().wrapping_sub(linked);
        let object = Loaded { base, name: ptr::null(), dynamic: ptr::null(), next: ptr::null() };
        assert_eq!(object.read(linked, 4), Some(&contents[..]));
    }
}
