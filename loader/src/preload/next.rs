//! The functions that the hooks stand in front of: those that the program would have called without the loader.

use core::ffi::c_void;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::loaded::Objects;
use crate::elf::Object;

pub struct Next {
    name: &'static [u8],
    address: AtomicUsize,
}

impl Next {
    pub const fn new(name: &'static str) -> Next {
        Next { name: name.as_bytes(), address: AtomicUsize::new(0) }
    }

    pub fn address(&self) -> usize {
        if self.address.load(Relaxed) == 0 {
            // SAFETY: the search ends at libc or libdl, and what was loaded before those stays.
            let mut objects = unsafe { Objects::new() }.onward_from_loader().skip(1);
            let found = objects.find_map(|object| Some(object.base + object.definition(self.name)?));
            self.address.store(found.expect("the program calls it, so a library has it"), Relaxed);
        }
        self.address.load(Relaxed)
    }

    /// # Safety
    /// `F` must be the function's type.
    pub unsafe fn get<F: Copy>(&self) -> F {
        // SAFETY: the caller's.
        unsafe { core::mem::transmute_copy(&self.address()) }
    }
}

/// Looks at the loaded objects while no thread can add or remove one.
pub fn with_objects<T>(look: impl FnOnce(Objects<'_>) -> T) -> Option<T> {
    type Visit = unsafe extern "C" fn(*mut c_void, usize, *mut &mut dyn FnMut()) -> i32;
    static ITERATE: Next = Next::new("dl_iterate_phdr");
    unsafe extern "C" fn once(_: *mut c_void, _: usize, visit: *mut &mut dyn FnMut()) -> i32 {
        // SAFETY: it is the closure below.
        unsafe { (*visit)() };
        1
    }

    let (mut look, mut result) = (Some(look), None);
    // SAFETY: `dl_iterate_phdr` holds the list's lock while it calls this.
    let mut visit = || result = look.take().map(|look| look(unsafe { Objects::new() }));
    // SAFETY: that is its type.
    unsafe {
        ITERATE.get::<unsafe extern "C" fn(Visit, *mut &mut dyn FnMut()) -> i32>()(
            once,
            &mut (&mut visit as _),
        )
    };
    result
}
