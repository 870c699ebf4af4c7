//! Data representations with C callbacks.

use std::borrow::Cow;
use std::ffi::{c_int, c_void};
use std::mem::transmute;

use outrigger::file::{Batch, Conversion, Custom, Representation};
use outrigger::{Class, Datatype, Error, Named, Result, ensure};

use crate::arg::null;
use crate::c::{Aint, Callback, Count, MPI_MAX_DATAREP_STRING, MPI_SUCCESS, Offset};
use crate::handle::{Handle, Shared};

type ExtentFn = unsafe extern "C-unwind" fn(Handle<Datatype>, *mut Aint, usize) -> c_int;
type ConversionFn<N> = unsafe extern "C" fn(*mut u8, Handle<Datatype>, N, *mut u8, Offset, usize) -> c_int;

/// A conversion function in any language. It gets the buffer, its datatype, the count, the stored data and the position.
pub type Convert<N> = Box<dyn Fn(*mut u8, Handle<Datatype>, N, *mut u8, Offset) -> c_int + Send + Sync>;

pub fn conversion<N: TryFrom<usize> + 'static>(convert: Convert<N>) -> Conversion {
    Box::new(move |Batch { base, datatype, position, count, stored }| {
        let too_many =
            |_| Error::new(Class::Conversion, format!("{count} elements need MPI_Register_datarep_c"));
        let count = N::try_from(count).map_err(too_many)?;
        let code =
            datatype.lend(|handle| convert(base, handle, count, stored.as_mut_ptr(), position as Offset))?;
        ensure!(code == MPI_SUCCESS, Conversion, "the conversion function gave code {code}");
        Ok(())
    })
}

fn from_c<N: TryFrom<usize> + 'static>(function: Callback, state: usize) -> Option<Conversion> {
    // SAFETY: the program gives a function of this type, or a null pointer.
    let function = unsafe { transmute::<Callback, Option<ConversionFn<N>>>(function) }?;
    // SAFETY: it is given what MPI says.
    Some(conversion::<N>(Box::new(move |base, handle, count, stored, position| unsafe {
        function(base, handle, count, stored, position, state)
    })))
}

/// `extent` gets a named datatype, and stores its size in the file.
pub fn register(
    name: &str,
    [read, write]: [Option<Conversion>; 2],
    extent: impl Fn(Handle<Datatype>, &mut Aint) -> c_int + Send + Sync + 'static,
) -> Result<()> {
    let most = MPI_MAX_DATAREP_STRING as usize - 1;
    ensure!((1..=most).contains(&name.len()), Arg, "a name has 1 to {most} bytes, not {}", name.len());
    let size_of = move |named: Named| {
        let mut size = 0;
        let code = Datatype::named(named).lend(|handle| extent(handle, &mut size))?;
        let name = named.name();
        ensure!(code == MPI_SUCCESS, Conversion, "the extent function gave code {code} for {name}");
        usize::try_from(size)
            .map_err(|_| Error::new(Class::ValueTooLarge, format!("the extent of {name} is undefined")))
    };
    Representation::register(Custom::new(name, size_of, read, write)).map(drop)
}

pub fn register_datarep(
    name: Cow<str>,
    read: Callback,
    write: Callback,
    extent: Callback,
    state: *mut c_void,
    large: bool,
) -> Result<()> {
    let state = state.expose_provenance();
    // SAFETY: the program gives a function of this type, or a null pointer.
    let extent = unsafe { transmute::<Callback, Option<ExtentFn>>(extent) };
    let extent = extent.ok_or_else(|| null("the extent function"))?;
    let conversion = if large { from_c::<Count> } else { from_c::<c_int> };
    let conversions = [read, write].map(|function| conversion(function, state));
    // SAFETY: it is given what MPI says.
    register(&name, conversions, move |handle, size| unsafe { extent(handle, size, state) })
}
