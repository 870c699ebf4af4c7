//! The data representations that a program registers. Only those that convert nothing are supported.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::sync::{Mutex, MutexGuard, PoisonError};

use outrigger::file::Representation;
use outrigger::{Datatype, Result, ensure};

use crate::arg::null;
use crate::c::{Aint, Callback, MPI_MAX_DATAREP_STRING, MPI_SUCCESS};
use crate::handle::{Handle, Shared};

type Function = unsafe extern "C" fn(Handle<Datatype>, *mut Aint, usize) -> c_int;

/// The program's function for the extents of predefined datatypes in a file, and its state.
#[derive(Clone, Copy)]
struct Extents(Function, usize);

fn registered() -> MutexGuard<'static, BTreeMap<&'static str, Extents>> {
    static REGISTERED: Mutex<BTreeMap<&str, Extents>> = Mutex::new(BTreeMap::new());
    REGISTERED.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Extents {
    /// Refuses a datatype that could not be stored without conversion.
    fn check(self, datatype: &Datatype) -> Result<()> {
        if !datatype.is_predefined() {
            return datatype.contents()?.datatypes.iter().try_for_each(|part| self.check(part));
        }
        let mut extent = 0;
        // SAFETY: the program gave a function of this type.
        let code = datatype.lend(|handle| unsafe { (self.0)(handle, &mut extent, self.1) })?;
        ensure!(code == MPI_SUCCESS, Conversion, "the extent function gave code {code} for {datatype:?}");
        let is_native = extent == datatype.extent();
        ensure!(is_native, UnsupportedDatarep, "{datatype:?} can't have an extent of {extent} unconverted");
        Ok(())
    }
}

/// The representation of this name, for a view of these datatypes.
pub fn find(name: &str, datatypes: [&Datatype; 2]) -> Result<Representation> {
    let found = registered().get_key_value(name).map(|(&name, &extents)| (name, extents));
    let Some((name, extents)) = found else { return name.parse() };
    datatypes.into_iter().try_for_each(|datatype| extents.check(datatype))?;
    Ok(Representation::Alias(name))
}

pub fn register_datarep(
    name: Cow<str>,
    read: Callback,
    write: Callback,
    extent: Callback,
    state: *mut c_void,
) -> Result<()> {
    let most = MPI_MAX_DATAREP_STRING as usize - 1;
    ensure!((1..=most).contains(&name.len()), Arg, "a name has 1 to {most} bytes, not {}", name.len());
    ensure!(
        read.is_null() && write.is_null(),
        UnsupportedOperation,
        "Outrigger runs no conversion functions"
    );
    // SAFETY: the program gives a function of this type, or a null pointer.
    let function = unsafe { transmute::<Callback, Option<Function>>(extent) };
    let extents = Extents(function.ok_or_else(|| null("the extent function"))?, state.expose_provenance());
    let mut registered = registered();
    let is_new = name.parse::<Representation>().is_err() && !registered.contains_key(&*name);
    ensure!(is_new, DupDatarep, "{name:?} is taken");
    registered.insert(name.into_owned().leak(), extents);
    Ok(())
}
