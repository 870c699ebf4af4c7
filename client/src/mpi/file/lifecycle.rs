//! Opening, sizing, closing and deleting files.
//!
//! What must be done once, rank 0 does between two allgathers: after all members' earlier calls, and before
//! any of their later ones.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::allgather::{self, allgather};
use super::counter::Counters;
use super::name::Name;
use super::posix::{self, Descriptor};
use super::queue::{FileGuard, OperationKind};
use super::striping::Striping;
use super::view::LIMIT;
use super::{FILE_ACCESS, File, Mode, OpenFile, flush, hints};
use crate::base::object::{Object, ObjectKind, ObjectSpec};
use crate::base::process::Process;
use crate::mpi::request::{AnyRequest, Blocking, Form, Plan, Request, Task};
use crate::progress::{Schedule, enter};
use crate::protocol::lifecycle::Origin;
use crate::runtime::Needs;
use crate::{Comm, Error, Info, Result, ensure};

/// Files are counted apart from a communicator's other children.
const SALT: u64 = 2;

/// This rank's descriptor, and what it posts: where it would have the pointers start, whether the file is remote, and
/// in rank 0 the striping.
type Opened = (Box<Descriptor>, [u64; 4]);

async fn open_here(schedule: Schedule<'_>, name: &Name, mode: Mode, creates: bool) -> Result<Opened> {
    let (name, object) = (name.clone(), schedule.object());
    let asked = (object.rank() == 0).then(|| hints::asked_striping(object));
    let creation = asked.filter(|_| creates).map(|asked| (hints::permissions(object), asked));
    let open = move || {
        let mut data = Box::new(Descriptor::open(name, mode, creation)?);
        let position = if mode.has(Mode::APPEND) { data.len()? } else { 0 };
        let Striping { unit, factor } =
            asked.map(|asked| data.striping(asked)).transpose()?.unwrap_or_default();
        let post = [position, data.system.is_remote().into(), unit, factor];
        Ok((data, post))
    };
    schedule.offload(open).await
}

/// Waits until all members have called, with one mode, and gives the counters that they share.
async fn check_mode_together(schedule: Schedule<'_>, checked: Result<()>, mode: Mode) -> Result<Counters> {
    let offset =
        if schedule.object().rank() == 0 { Counters::allocate(schedule).map(|it| it.offset) } else { Ok(0) };
    let gathered = allgather(schedule, checked.and(offset).map(|offset| [mode.0.into(), offset])).await?;
    gathered.same(0, "the access mode")?;
    Ok(Counters { offset: gathered.max(1) })
}

/// Opens the file in all members. None touches it before all have called, as one may yet delete it.
async fn open_together(
    schedule: Schedule<'_>,
    name: PathBuf,
    parsed: Result<Name>,
    mode: Mode,
) -> Result<Arc<OpenFile>> {
    let counters = check_mode_together(schedule, check(&parsed), mode).await?;
    let (parsed, mut created) = (parsed?, None);
    if mode.has(Mode::CREATE) {
        if schedule.object().rank() == 0 {
            created = Some(open_here(schedule, &parsed, mode, true).await);
        }
        allgather(schedule, created.iter().try_for_each(check).map(|()| [])).await?;
    }
    let opened =
        if let Some(created) = created { created } else { open_here(schedule, &parsed, mode, false).await };
    let gathered = allgather(schedule, opened.as_ref().map(|&(_, post)| post).map_err(Error::clone)).await?;
    let [position, is_remote, unit, factor] = std::array::from_fn(|place| gathered.max(place));
    Ok(OpenFile::new(
        schedule.object(),
        name,
        opened?.0,
        counters,
        position,
        Striping { unit, factor },
        is_remote == 1,
    ))
}

fn check<T>(result: &Result<T>) -> Result<()> {
    result.as_ref().map(drop).map_err(Error::clone)
}

async fn close(guard: FileGuard<'_>) -> Result<()> {
    let (schedule, deletes) = (guard.schedule, guard.open.mode.has(Mode::DELETE_ON_CLOSE));
    // After a fault the allgather fails, and a rank has only its own error.
    let share = async |own: Result<()>| match allgather(schedule, own.clone().map(|()| [])).await {
        Err(error) if !allgather::is_shared(&error) => (own, false),
        agreed => (agreed.map(drop), true),
    };
    let (flushed, is_complete) = share(guard.final_flush().await).await;
    if is_complete {
        schedule.engine().release_held(schedule.object());
    }
    // Rank 0 may be the one that is dead.
    let is_deleter = deletes && (schedule.object().rank() == 0 || !is_complete);
    let closed = guard.on_disk(move |data| {
        let deleted = if is_deleter { data.delete() } else { Ok(()) };
        data.close().and(deleted)
    });
    let closed = closed.await;
    guard.record(&closed);
    flushed.and(share(closed).await.0)
}

/// The plan of an open or a delete. The error of its request is for the handler of `MPI_FILE_NULL`.
struct OnNoFile<P>(P);

impl<P: Plan> Plan for OnNoFile<P> {
    type Output = P::Output;

    fn run(self, object: Option<&Object>) -> Result<P::Output> {
        self.0.run(object)
    }

    unsafe fn begin_borrowed(self, object: Option<&Object>) -> AnyRequest {
        let disown = |mut error: Error| {
            error.set_owner(File::default_owner().clone());
            error
        };
        // SAFETY: the caller's.
        let request = Request::new(unsafe { self.0.begin_borrowed(object) });
        request.then(move |result: Result<P::Output>| result.map_err(disown)).into_any()
    }
}

impl File {
    /// `MPI_File_open`. It is collective, with the same mode and file in all members. If one of them fails, all do.
    #[track_caller]
    pub fn open(comm: &Comm, name: impl AsRef<Path>, mode: Mode, info: &Info) -> Result<File> {
        File::iopen(Blocking, comm, name, mode, info)
    }

    /// `MPIX_File_iopen`: [`File::open`] in any form.
    #[track_caller]
    pub fn iopen<F: Form<'static>>(
        form: F,
        comm: &Comm,
        name: impl AsRef<Path>,
        mode: Mode,
        info: &Info,
    ) -> Result<F::Output<File>> {
        let _call = form.timed("File::open", "File::iopen");
        comm.check_intra()?;
        let name = name.as_ref().to_owned();
        let parsed = mode.check().and_then(|()| Name::parse(&name));
        let hints = hints::table(mode);
        let spec = ObjectSpec {
            kind: ObjectKind::File,
            errhandler: File::default_owner().errhandler(),
            ..comm.child_spec(comm.shape.clone(), hints)
        };
        let made = {
            let mut guard = enter();
            guard.poll_if_due();
            let made = guard.make_child(comm, Origin::Collective, SALT, spec);
            made.inspect(|child| child.hints.request_at_creation(child, info))
        };
        let task = Task::new(FILE_ACCESS, async move |schedule| {
            let handle = made?;
            // An error that all members share must not revoke the object: the revoke could reach one before it.
            let build = async |schedule| match Box::pin(open_together(schedule, name, parsed, mode)).await {
                Err(error) if !allgather::is_shared(&error) => Err(error),
                opened => Ok(opened),
            };
            let open = schedule.build(&handle, build).await??;
            flush::register(&open);
            Ok(File { handle, open, split: Mutex::default() })
        });
        form.once(Some(&comm.handle), OnNoFile(task))
    }

    /// `MPI_File_close`. It is collective. It syncs the file, and ends once the pending operations have and all
    /// members have closed it. If the file is revoked or has a dead member it waits for no other, and fails only if
    /// data is lost that no request can tell of.
    #[track_caller]
    pub fn close(self) -> Result<()> {
        self.iclose(Blocking)
    }

    /// `MPIX_File_iclose`: [`File::close`] in any form.
    #[track_caller]
    pub fn iclose<F: Form<'static>>(self, form: F) -> Result<F::Output<()>> {
        let _call = form.timed("File::close", "File::iclose");
        self.start_closing(form)
    }

    pub(super) fn start_closing<F: Form<'static>>(&self, form: F) -> Result<F::Output<()>> {
        // Without its request, a split collective leaves its failure to the close.
        drop(self.take_split());
        self.open.is_closing.store(true, Relaxed);
        self.enqueue(form, async |guard, _| close(guard).await)
    }

    /// `MPI_File_delete`. It is not collective, and fails if there is no such file.
    pub fn delete(name: impl AsRef<Path>) -> Result<()> {
        File::idelete(Blocking, name)
    }

    /// `MPIX_File_idelete`: [`File::delete`] in any form.
    pub fn idelete<F: Form<'static>>(form: F, name: impl AsRef<Path>) -> Result<F::Output<()>> {
        Process::running()?;
        let name = Name::parse(name.as_ref());
        let delete = Task::new(FILE_ACCESS, async move |schedule| {
            schedule.offload(move || posix::delete(&name?.path)).await
        });
        form.once(None, OnNoFile(delete))
    }

    /// `MPI_File_get_size`: the file's length, after this rank's earlier operations.
    pub fn bytes(&self) -> Result<u64> {
        self.enqueue_as(OperationKind::Independent, Blocking, async |guard, _| {
            guard.check(Needs::Object)?;
            guard.on_disk(|file| file.len()).await
        })
    }

    /// `MPI_File_set_size`: cuts or extends the file. It is collective, with the same size in all members, and
    /// moves no pointer.
    #[track_caller]
    pub fn set_size(&self, bytes: u64) -> Result<()> {
        self.iset_size(Blocking, bytes)
    }

    /// `MPIX_File_iset_size`: [`File::set_size`] in any form.
    #[track_caller]
    pub fn iset_size<F: Form<'static>>(&self, form: F, bytes: u64) -> Result<F::Output<()>> {
        let _call = form.timed("File::set_size", "File::iset_size");
        self.resize(form, self.mode().check_seekable().map(|()| bytes), Descriptor::set_len)
    }

    /// `MPI_File_preallocate`: reserves space for the file's first `bytes` bytes, and never shortens it. It is
    /// collective, with the same size in all members.
    #[track_caller]
    pub fn preallocate(&self, bytes: u64) -> Result<()> {
        self.ipreallocate(Blocking, bytes)
    }

    /// `MPIX_File_ipreallocate`: [`File::preallocate`] in any form.
    #[track_caller]
    pub fn ipreallocate<F: Form<'static>>(&self, form: F, bytes: u64) -> Result<F::Output<()>> {
        let _call = form.timed("File::preallocate", "File::ipreallocate");
        self.resize(form, Ok(bytes), Descriptor::allocate)
    }

    fn resize<F: Form<'static>>(
        &self,
        form: F,
        bytes: Result<u64>,
        resize: fn(&mut Descriptor, u64) -> Result<()>,
    ) -> Result<F::Output<()>> {
        let allowed = self.mode().check_writable().and(bytes).and_then(|bytes| {
            ensure!(bytes <= LIMIT, Arg, "no file can have {bytes} bytes");
            Ok([bytes])
        });
        self.enqueue(form, async move |guard, _| {
            let bytes = allgather(guard.schedule, allowed).await?.same(0, "the size")?;
            let resized = match guard.schedule.object().rank() {
                0 => guard.on_disk(move |file| resize(file, bytes)).await,
                _ => Ok(()),
            };
            guard.record(&resized);
            allgather(guard.schedule, resized.map(|()| [])).await.map(drop)
        })
    }
}
