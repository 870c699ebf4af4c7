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

fn conversion<N: TryFrom<usize> + 'static>(function: Callback, state: usize) -> Option<Conversion> {
    // SAFETY: the program gives a function of this type, or a null pointer.
    let function = unsafe { transmute::<Callback, Option<ConversionFn<N>>>(function) }?;
    Some(Box::new(move |Batch { base, datatype, position, count, stored }| {
        let too_many =
            |_| Error::new(Class::Conversion, format!("{count} elements need MPI_Register_datarep_c"));
        let count = N::try_from(count).map_err(too_many)?;
        // SAFETY: it is given what MPI says.
        let call =
            |handle| unsafe { function(base, handle, count, stored.as_mut_ptr(), position as Offset, state) };
        let code = datatype.lend(call)?;
        ensure!(code == MPI_SUCCESS, Conversion, "the conversion function gave code {code}");
        Ok(())
    }))
}

pub fn register_datarep(
    name: Cow<str>,
    read: Callback,
    write: Callback,
    extent: Callback,
    state: *mut c_void,
    large: bool,
) -> Result<()> {
    let (most, state) = (MPI_MAX_DATAREP_STRING as usize - 1, state.expose_provenance());
    ensure!((1..=most).contains(&name.len()), Arg, "a name has 1 to {most} bytes, not {}", name.len());
    // SAFETY: the program gives a function of this type, or a null pointer.
    let extent = unsafe { transmute::<Callback, Option<ExtentFn>>(extent) };
    let extent = extent.ok_or_else(|| null("the extent function"))?;
    let size_of = move |named: Named| {
        let mut size = 0;
        // SAFETY: it is given what MPI says.
        let code = Datatype::named(named).lend(|handle| unsafe { extent(handle, &mut size, state) })?;
        let name = named.name();
        ensure!(code == MPI_SUCCESS, Conversion, "the extent function gave code {code} for {name}");
        usize::try_from(size)
            .map_err(|_| Error::new(Class::ValueTooLarge, format!("the extent of {name} is undefined")))
    };
    let conversion = if large { conversion::<Count> } else { conversion::<c_int> };
    let custom = Custom::new(&name, size_of, conversion(read, state), conversion(write, state));
    Representation::register(custom).map(drop)
}
