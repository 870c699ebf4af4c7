//! Files.

use std::borrow::Cow;
use std::ffi::{c_int, c_void};
use std::io::SeekFrom;
use std::path::Path;

use outrigger::errhandler::Owner;
use outrigger::file::{At, Mode};
use outrigger::{Blocking, Class, Comm, Data, Datatype, Error, Group, Info, Result, Room};

use crate::arg::{Form, Out, OutNumber, Statuses, Text};
use crate::c::*;
use crate::handle::{Handle, Shared};
use crate::object::{self, File};

const MODES: [(c_int, Mode); 9] = [
    (MPI_MODE_RDONLY, Mode::RDONLY),
    (MPI_MODE_WRONLY, Mode::WRONLY),
    (MPI_MODE_RDWR, Mode::RDWR),
    (MPI_MODE_CREATE, Mode::CREATE),
    (MPI_MODE_EXCL, Mode::EXCL),
    (MPI_MODE_DELETE_ON_CLOSE, Mode::DELETE_ON_CLOSE),
    (MPI_MODE_UNIQUE_OPEN, Mode::UNIQUE_OPEN),
    (MPI_MODE_SEQUENTIAL, Mode::SEQUENTIAL),
    (MPI_MODE_APPEND, Mode::APPEND),
];

/// Bits that are no mode of a file are ignored, as in other MPIs.
fn mode_of(amode: c_int) -> Mode {
    MODES.iter().filter(|&(bit, _)| amode & bit != 0).fold(Mode::default(), |mode, &(_, one)| mode | one)
}

fn unsigned(value: isize, name: &str) -> Result<u64> {
    u64::try_from(value).map_err(|_| Error::new(Class::Arg, format!("{name} cannot be {value}")))
}

fn seek_from(offset: isize, whence: c_int) -> Result<SeekFrom> {
    match whence {
        MPI_SEEK_SET => unsigned(offset, "offset").map(SeekFrom::Start),
        MPI_SEEK_CUR => Ok(SeekFrom::Current(offset as i64)),
        MPI_SEEK_END => Ok(SeekFrom::End(offset as i64)),
        _ => Err(Error::new(Class::Arg, format!("whence is {whence}, not MPI_SEEK_SET, _CUR or _END"))),
    }
}

fn owned_by(owner: &Owner, mut error: Error) -> Error {
    error.set_owner(owner.clone());
    error
}

pub fn file_open(
    comm: &Comm,
    name: &Path,
    amode: c_int,
    hints: Info,
    new: Out<Handle<File>>,
    form: Form,
) -> Result<()> {
    let started = outrigger::File::iopen(form.chosen(), comm, name, mode_of(amode), &hints);
    let wrap = move |inner| Ok(Some(File { inner, amode }));
    form.construct_with(new, started, wrap)
}

pub fn file_close(handle: Out<Handle<File>>, form: Form) -> Result<()> {
    let file = handle.take().map_err(|error| owned_by(outrigger::File::default_owner(), error))?;
    let owner = file.inner.owner().clone();
    form.finish(file.inner.iclose(form.chosen())).map_err(|error| owned_by(&owner, error))
}

/// No hint has an effect on it.
pub fn file_delete(name: &Path, _: Info, form: Form) -> Result<()> {
    form.finish(outrigger::File::idelete(form.chosen(), name))
}

pub fn file_set_size(file: &File, size: isize, form: Form) -> Result<()> {
    form.finish(file.inner.iset_size(form.chosen(), unsigned(size, "size")?))
}

pub fn file_preallocate(file: &File, size: isize, form: Form) -> Result<()> {
    form.finish(file.inner.ipreallocate(form.chosen(), unsigned(size, "size")?))
}

pub fn file_sync(file: &File) -> Result<()> {
    file.inner.sync()
}

pub fn file_revoke(file: &File) -> Result<()> {
    file.inner.revoke();
    Ok(())
}

pub fn file_is_revoked(file: &File, flag: Out<c_int>) -> Result<()> {
    flag.set(file.inner.is_revoked())
}

pub fn file_get_size(file: &File, size: Out<Offset>) -> Result<()> {
    size.set(file.inner.bytes()? as Offset)
}

pub fn file_get_group(file: &File, group: Out<Handle<Group>>) -> Result<()> {
    group.put_group(file.inner.group().clone())
}

pub fn file_get_amode(file: &File, amode: Out<c_int>) -> Result<()> {
    amode.set(file.amode)
}

pub fn file_set_atomicity(file: &File, flag: bool) -> Result<()> {
    file.inner.set_atomic(flag)
}

pub fn file_get_atomicity(file: &File, flag: Out<c_int>) -> Result<()> {
    flag.set(file.inner.is_atomic())
}

pub fn file_set_info(file: &File, hints: Info, form: Form) -> Result<()> {
    form.finish(file.inner.iset_info(form.chosen(), &hints))
}

pub fn file_get_info(file: &File, info: Out<Handle<object::Info>>) -> Result<()> {
    info.put(file.inner.info())
}

pub fn file_get_info_requested(file: &File, info: Out<Handle<object::Info>>) -> Result<()> {
    info.put(file.inner.info_requested())
}

pub fn file_set_view(
    file: &File,
    disp: isize,
    etype: &Datatype,
    filetype: &Datatype,
    datarep: Cow<str>,
    hints: Info,
    form: Form,
) -> Result<()> {
    let disp = (disp as Offset != MPI_DISPLACEMENT_CURRENT).then(|| unsigned(disp, "disp")).transpose()?;
    form.finish(file.inner.iset_view(form.chosen(), disp, etype, filetype, datarep.parse()?, &hints))
}

pub fn file_get_view(
    file: &File,
    disp: Out<Offset>,
    etype: Out<Handle<Datatype>>,
    filetype: Out<Handle<Datatype>>,
    datarep: Text<MPI_MAX_DATAREP_STRING>,
) -> Result<()> {
    let view = file.inner.view();
    disp.set(view.displacement()? as Offset)?;
    etype.set(view.etype().hold()?)?;
    filetype.set(view.filetype().hold()?)?;
    datarep.set(view.representation().name()).map(drop)
}

pub fn file_get_type_extent(file: &File, datatype: &Datatype, extent: OutNumber) -> Result<()> {
    extent.set(file.inner.view().extent_of(datatype)?)
}

pub fn file_seek(file: &File, offset: isize, whence: c_int) -> Result<()> {
    file.inner.seek(seek_from(offset, whence)?)
}

pub fn file_get_position(file: &File, offset: Out<Offset>) -> Result<()> {
    offset.set(file.inner.position()? as Offset)
}

pub fn file_get_byte_offset(file: &File, offset: usize, disp: Out<Offset>) -> Result<()> {
    disp.set(file.inner.view().byte_offset(offset as u64)? as Offset)
}

pub fn file_seek_shared(file: &File, offset: isize, whence: c_int) -> Result<()> {
    file.inner.seek_shared(seek_from(offset, whence)?)
}

pub fn file_get_position_shared(file: &File, offset: Out<Offset>) -> Result<()> {
    offset.set(file.inner.shared_position()? as Offset)
}

/// The calls that move data in one direction. Each list has those at an offset, at the rank's own
/// pointer and at the shared one. Any of the calls that end a split collective ends any, as in other MPIs.
macro_rules! accesses {
    (
        $buffer:ident, $pointer:ty,
        $alone:ident: [$at:ident, $own:ident, $shared:ident],
        $all:ident: [$at_all:ident, $own_all:ident, $ordered:ident],
        $begin:ident: [$at_begin:ident, $own_begin:ident, $ordered_begin:ident],
        [$at_end:ident, $own_end:ident, $ordered_end:ident],
    ) => {
        pub fn $at(file: &File, offset: usize, buffer: $buffer<'static>, form: Form) -> Result<()> {
            form.finish(file.inner.$alone(form.chosen(), offset as u64, buffer))
        }

        pub fn $own(file: &File, buffer: $buffer<'static>, form: Form) -> Result<()> {
            form.finish(file.inner.$alone(form.chosen(), At::Own, buffer))
        }

        pub fn $shared(file: &File, buffer: $buffer<'static>, form: Form) -> Result<()> {
            form.finish(file.inner.$alone(form.chosen(), At::Shared, buffer))
        }

        pub fn $at_all(file: &File, offset: usize, buffer: $buffer<'static>, form: Form) -> Result<()> {
            form.finish(file.inner.$all(form.chosen(), offset as u64, buffer))
        }

        pub fn $own_all(file: &File, buffer: $buffer<'static>, form: Form) -> Result<()> {
            form.finish(file.inner.$all(form.chosen(), At::Own, buffer))
        }

        pub fn $ordered(file: &File, buffer: $buffer<'static>, status: Statuses) -> Result<()> {
            status.report(file.inner.$all(Blocking, At::Shared, buffer))
        }

        pub fn $at_begin(file: &File, offset: usize, buffer: $buffer<'static>) -> Result<()> {
            file.inner.$begin(offset as u64, buffer)
        }

        pub fn $own_begin(file: &File, buffer: $buffer<'static>) -> Result<()> {
            file.inner.$begin(At::Own, buffer)
        }

        pub fn $ordered_begin(file: &File, buffer: $buffer<'static>) -> Result<()> {
            file.inner.$begin(At::Shared, buffer)
        }

        pub fn $at_end(file: &File, _: $pointer, status: Statuses) -> Result<()> {
            status.report(file.inner.take_split()?.wait())
        }

        pub fn $own_end(file: &File, _: $pointer, status: Statuses) -> Result<()> {
            status.report(file.inner.take_split()?.wait())
        }

        pub fn $ordered_end(file: &File, _: $pointer, status: Statuses) -> Result<()> {
            status.report(file.inner.take_split()?.wait())
        }
    };
}

accesses! {
    Room, *mut c_void,
    iread: [file_read_at, file_read, file_read_shared],
    iread_all: [file_read_at_all, file_read_all, file_read_ordered],
    begin_read_all: [file_read_at_all_begin, file_read_all_begin, file_read_ordered_begin],
    [file_read_at_all_end, file_read_all_end, file_read_ordered_end],
}

accesses! {
    Data, *const c_void,
    iwrite: [file_write_at, file_write, file_write_shared],
    iwrite_all: [file_write_at_all, file_write_all, file_write_ordered],
    begin_write_all: [file_write_at_all_begin, file_write_all_begin, file_write_ordered_begin],
    [file_write_at_all_end, file_write_all_end, file_write_ordered_end],
}
