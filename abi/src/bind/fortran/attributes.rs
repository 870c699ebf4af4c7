//! Keys and attributes from Fortran. Their integers are an `N`: as wide as an address, or the default in MPI-1's calls.

use std::ffi::{c_int, c_void};
use std::mem::transmute;

use outrigger::Result;

use crate::arg::{FromC, Out};
use crate::bind::attributes::{self, Holder, Proxies};
use crate::c::{Aint, Callback, Fint};

pub trait AttributeInteger: Copy + Default {
    fn from_word(word: usize) -> Self;
    fn to_word(self) -> usize;
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl AttributeInteger for $integer {
            fn from_word(word: usize) -> Self {
                word as Self
            }

            fn to_word(self) -> usize {
                self as usize
            }
        }
    )*};
}

integers!(Aint Fint);

type FortranCopy<N> =
    unsafe extern "C-unwind" fn(&Fint, &Fint, &mut N, &mut N, &mut N, *mut c_int, &mut Fint);
type FortranDelete<N> = unsafe extern "C-unwind" fn(&Fint, &Fint, &mut N, &mut N, &mut Fint);

unsafe extern "C-unwind" fn copy<N: AttributeInteger>(
    function: usize,
    object: Fint,
    keyval: Fint,
    state: usize,
    _kind: c_int,
    value: usize,
    copied: *mut usize,
    flag: *mut c_int,
) -> c_int {
    let (mut state, mut value, mut out, mut code) =
        (N::from_word(state), N::from_word(value), N::default(), 0);
    // SAFETY: the program gave a function of this type, and the caller gives room for both results.
    unsafe {
        let function = transmute::<usize, FortranCopy<N>>(function);
        function(&object, &keyval, &mut state, &mut value, &mut out, flag, &mut code);
        copied.write(out.to_word());
    }
    code
}

unsafe extern "C-unwind" fn delete<N: AttributeInteger>(
    function: usize,
    object: Fint,
    keyval: Fint,
    _kind: c_int,
    value: usize,
    state: usize,
) -> c_int {
    let (mut state, mut value, mut code) = (N::from_word(state), N::from_word(value), 0);
    // SAFETY: the program gave a function of this type.
    unsafe {
        transmute::<usize, FortranDelete<N>>(function)(&object, &keyval, &mut value, &mut state, &mut code)
    };
    code
}

fn read<N: AttributeInteger>(variable: *mut c_void) -> *mut c_void {
    // SAFETY: Fortran passes the address of an integer.
    unsafe { variable.cast::<N>().read_unaligned() }.to_word() as *mut c_void
}

pub fn create_keyval<K: Holder, N: AttributeInteger>(
    copy_fn: Callback,
    delete_fn: Callback,
    keyval: Out<c_int>,
    state: *mut c_void,
) -> Result<()> {
    attributes::create_keyval::<K>(copy_fn, delete_fn, keyval, read::<N>(state))?;
    attributes::set_proxies(keyval.get(), Proxies { copy: copy::<N>, delete: delete::<N> })
}

pub fn set_attr<K: Holder, N: AttributeInteger>(object: &K, keyval: c_int, value: *mut c_void) -> Result<()> {
    attributes::set_integer(object, keyval, read::<N>(value))
}

pub fn get_attr<K: Holder, N: AttributeInteger>(
    object: &K,
    keyval: c_int,
    variable: *mut *mut c_void,
    flag: Out<c_int>,
) -> Result<()> {
    let mut value = std::ptr::null_mut();
    if let Some(builtin) = attributes::builtin_integer(object, keyval) {
        value = builtin as *mut c_void;
        flag.set(true)?;
    } else {
        // SAFETY: the variable outlives the call.
        attributes::get_integer(object, keyval, unsafe { Out::from_c(&raw mut value, "value") }?, flag)?;
    }
    if flag.get() != 0 {
        // SAFETY: Fortran passes the address of an integer.
        unsafe { variable.cast::<N>().write_unaligned(N::from_word(value as usize)) };
    }
    Ok(())
}
