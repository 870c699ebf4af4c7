//! What C's function gets in place of the program's variables, for as long as its operation lasts.
//!
//! An array section with one stride is described by a datatype, if it has one of its own that is just one element. Any other
//! is copied. Only the bytes that the operation has changed are copied back, so others may use the rest of the section
//! meanwhile.

// Open MPI's `mpi_f08` has no sections.
#![cfg_attr(openmpi, allow(dead_code))]

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::handles::{self, Word, objects};
use crate::section::{self, Section};
use crate::{NULL, Pointer, c, mpi};

/// As the C library takes them.
#[repr(C)]
struct ForRequest {
    state: *mut Copies,
    copy_in: extern "C" fn(&mut Copies),
    copy_out: extern "C" fn(&mut Copies),
    release: extern "C" fn(Box<Copies>),
}

#[allow(improper_ctypes)]
unsafe extern "C-unwind" {
    fn outrigger_fortran_stage(request: &mut Word, copies: ForRequest) -> c_int;
    safe fn outrigger_fortran_space_out(datatype: &mut Word, element_bytes: usize, stride: isize) -> bool;
    fn outrigger_fortran_refuse_section(call: *const c_char) -> c_int;
}

#[derive(PartialEq)]
pub enum Access {
    Read,
    Written,
    /// At any time, so that no copy would do.
    Lasting,
}

enum Item {
    /// The program's variable, C's handle, and what the variable was last given.
    Handle(Pointer, Box<Word>, Option<Word>),
    /// With the packed elements, and what they were before, if they may be written. The words align any type.
    Section(Section, Vec<u128>, Option<Vec<u8>>),
    /// One that was made for a section.
    Datatype(Word),
    Refused,
}

#[derive(Default)]
pub struct Copies(Vec<Item>);

// SAFETY: the program lends its variables to the operation, on whichever thread completes it.
unsafe impl Send for Copies {}

/// By file, the copies of the split collective that it has begun.
static SPLIT: Mutex<BTreeMap<usize, Copies>> = Mutex::new(BTreeMap::new());

fn split() -> MutexGuard<'static, BTreeMap<usize, Copies>> {
    SPLIT.lock().unwrap_or_else(PoisonError::into_inner)
}

fn bytes_of(words: &mut [u128]) -> &mut [u8] {
    // SAFETY: it is the same memory.
    unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) }
}

impl Item {
    fn copy_in(&mut self) {
        let Item::Section(section, packed, before) = self else { return };
        let packed = bytes_of(packed);
        // SAFETY: the program lends the section, and the run is that long.
        section.runs(|run, place| unsafe {
            run.copy_to_nonoverlapping(&raw mut packed[place.start], place.len())
        });
        before.iter_mut().for_each(|before| (*packed).clone_into(before));
    }

    fn copy_out(&mut self) {
        match self {
            Item::Handle(variable, handle, given) if *given != Some(**handle) => {
                // SAFETY: the program lends the variable.
                unsafe { handles::write(*variable, *given.insert(**handle)) }
            }
            Item::Section(section, packed, Some(before)) => {
                let packed = bytes_of(packed);
                section.runs(|run, place| {
                    for (offset, (old, &new)) in
                        before[place.clone()].iter_mut().zip(&packed[place]).enumerate()
                    {
                        if std::mem::replace(old, new) != new {
                            // SAFETY: the operation has written this byte of the section.
                            unsafe { run.add(offset).write(new) };
                        }
                    }
                });
            }
            _ => {}
        }
    }
}

impl Copies {
    /// A place for a handle that outlives the call.
    pub fn handle(&mut self, variable: Pointer, handle: Word) -> Pointer {
        let mut handle = Box::new(handle);
        let place = &raw mut *handle;
        self.0.push(Item::Handle(variable, handle, None));
        place.cast()
    }

    /// The buffer for an array. It may replace the `datatype`.
    pub unsafe fn section(
        &mut self,
        descriptor: Pointer,
        access: Access,
        datatype: Option<&mut Word>,
    ) -> Pointer {
        // SAFETY: the program's promise.
        let (section, start) = unsafe { (Section::of(descriptor), section::start(descriptor)) };
        // SAFETY: as above.
        if unsafe { section::is_contiguous(descriptor) } {
            return start;
        }
        if let Some((datatype, stride)) = datatype.zip(section.stride())
            && outrigger_fortran_space_out(datatype, section.element_bytes, stride)
        {
            self.0.push(Item::Datatype(*datatype));
            return start;
        }
        if access == Access::Lasting {
            self.0.push(Item::Refused);
            return NULL;
        }
        let mut packed = vec![0; section.bytes().div_ceil(size_of::<u128>())];
        let buffer = packed.as_mut_ptr();
        self.0.push_mut(Item::Section(section, packed, (access == Access::Written).then(Vec::new))).copy_in();
        buffer.cast()
    }

    pub fn has_sections(&self) -> bool {
        self.0.iter().any(|item| matches!(item, Item::Section(..)))
    }

    /// The code of a call that can't take one of its sections.
    pub fn refusal(&self, call: &'static CStr) -> Option<c_int> {
        let is_refused = self.0.iter().any(|item| matches!(item, Item::Refused));
        // SAFETY: the name lasts.
        is_refused.then(|| unsafe { outrigger_fortran_refuse_section(call.as_ptr()) })
    }

    extern "C" fn copy_in(&mut self) {
        self.0.iter_mut().for_each(Item::copy_in);
    }

    extern "C" fn copy_out(&mut self) {
        self.0.iter_mut().for_each(Item::copy_out);
    }

    /// A receive whose request has been freed still fills its buffer.
    extern "C" fn release(mut self: Box<Self>) {
        self.copy_out();
    }

    /// Frees the datatypes, and stores the handles. An operation keeps what it needs of the first.
    fn after_call(&mut self) {
        self.0.retain_mut(|item| match item {
            Item::Datatype(datatype) => {
                // SAFETY: it is a handle.
                unsafe { mpi::PMPI_Type_free((&raw mut *datatype).cast()) };
                false
            }
            Item::Handle(..) => {
                item.copy_out();
                true
            }
            _ => true,
        });
    }

    /// For a call whose operation has ended. Like the next two, it passes the call's code on.
    pub fn end(mut self, code: c_int) -> c_int {
        self.after_call();
        self.copy_out();
        code
    }

    pub fn leave_to(mut self, request: &mut Word, code: c_int) -> c_int {
        self.after_call();
        if self.0.is_empty() || code != c::MPI_SUCCESS { code } else { self.stage(request) }
    }

    fn stage(self, request: &mut Word) -> c_int {
        let state = Box::into_raw(Box::new(self));
        let copies = ForRequest {
            state,
            copy_in: Copies::copy_in,
            copy_out: Copies::copy_out,
            release: Copies::release,
        };
        // SAFETY: the functions take that state.
        unsafe { outrigger_fortran_stage(request, copies) }
    }

    pub fn leave_to_file(mut self, file: Word, code: c_int) -> c_int {
        self.after_call();
        if !self.0.is_empty() && code == c::MPI_SUCCESS {
            split().insert(file.number(), self);
        }
        code
    }
}

pub fn end_split(file: Word, code: c_int) -> c_int {
    let copies = split().remove(&file.number());
    copies.map_or(code, |copies| copies.end(code))
}

/// A one-sided access has no request to leave copies to. So its twin that has one is started, and waited for.
pub unsafe fn access_now(start: impl FnOnce(Pointer) -> c_int) -> c_int {
    let mut request = Word::of(objects::REQUEST, c::MPI_REQUEST_NULL);
    let request = (&raw mut request).cast();
    match start(request) {
        // SAFETY: it is a request.
        c::MPI_SUCCESS => unsafe { mpi::PMPI_Wait(request, c::MPI_STATUS_IGNORE as Pointer) },
        code => code,
    }
}
