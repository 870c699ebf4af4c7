//! Opening, sizing, closing and deleting files.
//!
//! What must be done once, rank 0 does between two votes: after all members' earlier calls, and before
//! any of their later ones.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::counter::Counters;
use super::name::Name;
use super::posix::{self, Descriptor};
use super::turn::Turn;
use super::view::LIMIT;
use super::vote::{self, agree};
use super::{FILE_ACCESS, File, HINTS, Mode, Open, PERMISSIONS, Storage, flush, number_in_effect};
use crate::base::object::{Object, ObjectKind, ObjectSpec};
use crate::base::process::Process;
use crate::mpi::request::{AnyRequest, Blocking, Form, Plan, Request, Task};
use crate::progress::{Schedule, enter};
use crate::protocol::lifecycle::Origin;
use crate::runtime::Needs;
use crate::{Comm, Error, Info, Result, ensure};

/// Files are counted apart from a communicator's other children.
const SALT: u64 = 2;

/// This rank's descriptor, and where it would have the pointers start.
type Opened = (Box<Descriptor>, u64);

async fn open_here(schedule: Schedule<'_>, name: &Name, mode: Mode, creates: bool) -> Result<Opened> {
    let name = name.clone();
    let permissions = creates.then(|| number_in_effect(schedule.object(), &PERMISSIONS, 8) as u32);
    let open = move || {
        let mut data = Box::new(Descriptor::open(name, mode, permissions)?);
        let position = if mode.has(Mode::APPEND) { data.len()? } else { 0 };
        Ok((data, position))
    };
    schedule.offload(open).await
}

/// Waits until all members have called, with one mode, and gives the counters that they share.
async fn meet(schedule: Schedule<'_>, checked: Result<()>, mode: Mode) -> Result<Counters> {
    let offset =
        if schedule.object().rank() == 0 { Counters::allocate(schedule).map(|it| it.offset) } else { Ok(0) };
    let votes = agree(schedule, checked.and(offset).map(|offset| [mode.0.into(), offset])).await?;
    votes.same(0, "the access mode")?;
    Ok(Counters { offset: votes.max(1) })
}

/// Opens the file in all members. None touches it before all have called, as one may yet delete it.
async fn open_together(
    schedule: Schedule<'_>,
    name: PathBuf,
    parsed: Result<Name>,
    mode: Mode,
) -> Result<Arc<Open>> {
    let counters = meet(schedule, check(&parsed), mode).await?;
    let (parsed, mut created) = (parsed?, None);
    if mode.has(Mode::CREATE) {
        if schedule.object().rank() == 0 {
            created = Some(open_here(schedule, &parsed, mode, true).await);
        }
        agree(schedule, created.iter().try_for_each(check).map(|()| [])).await?;
    }
    let opened =
        if let Some(created) = created { created } else { open_here(schedule, &parsed, mode, false).await };
    let position =
        agree(schedule, opened.as_ref().map(|&(_, end)| [end]).map_err(Error::clone)).await?.max(0);
    Ok(Open::new(schedule.object(), name, opened?.0, counters, position))
}

fn check<T>(result: &Result<T>) -> Result<()> {
    result.as_ref().map(drop).map_err(Error::clone)
}

async fn close(turn: Turn<'_>) -> Result<()> {
    let (schedule, deletes) = (turn.schedule, turn.open.mode.has(Mode::DELETE_ON_CLOSE));
    // After a fault there is no one to agree with, and a rank has only its own error.
    let vote = async |own: Result<()>| match agree(schedule, own.clone().map(|()| [])).await {
        Err(error) if !vote::is_agreed(&error) => (own, false),
        agreed => (agreed.map(drop), true),
    };
    let (flushed, is_complete) = vote(turn.flush_for_good().await).await;
    if is_complete {
        schedule.engine().release_held(schedule.object());
    }
    // Rank 0 may be the one that is dead.
    let is_deleter = deletes && (schedule.object().rank() == 0 || !is_complete);
    let closed = turn.on_disk(move |Storage { data, .. }| {
        let deleted = if is_deleter { data.delete() } else { Ok(()) };
        data.close().and(deleted)
    });
    let closed = closed.await;
    turn.record(&closed);
    flushed.and(vote(closed).await.0)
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
    pub fn open(comm: &Comm, name: impl AsRef<Path>, mode: Mode, info: &Info) -> Result<File> {
        File::iopen(Blocking, comm, name, mode, info)
    }

    /// Collective, with the same mode and file in all members. If one of them fails, all do.
    pub fn iopen<F: Form<'static>>(
        form: F,
        comm: &Comm,
        name: impl AsRef<Path>,
        mode: Mode,
        info: &Info,
    ) -> Result<F::Output<File>> {
        comm.check_intra()?;
        let name = name.as_ref().to_owned();
        let parsed = mode.check().and_then(|()| Name::parse(&name));
        let hints = &HINTS[usize::from(!mode.has(Mode::CREATE))..];
        let spec = ObjectSpec {
            kind: ObjectKind::File,
            errhandler: File::default_owner().errhandler(),
            ..comm.child_spec(comm.shape.clone(), hints)
        };
        let made = {
            let mut guard = enter();
            guard.poll_if_due();
            let made = guard.make_child(comm, Origin::Collective, SALT, spec);
            made.inspect(|child| child.hints.present(child, info))
        };
        let task = Task::new(FILE_ACCESS, async move |schedule| {
            let handle = made?;
            // An error that all have agreed on must not revoke the object: that could reach a member first.
            let build = async |schedule| match Box::pin(open_together(schedule, name, parsed, mode)).await {
                Err(error) if !vote::is_agreed(&error) => Err(error),
                opened => Ok(opened),
            };
            let open = schedule.build(&handle, build).await??;
            flush::register(&open);
            Ok(File { handle, open, split: Mutex::default() })
        });
        form.once(Some(&comm.handle), OnNoFile(task))
    }

    pub fn close(self) -> Result<()> {
        self.iclose(Blocking)
    }

    /// Collective. It syncs the file, and ends once the pending operations have and all members have
    /// closed it. If the file is revoked or has a dead member it waits for no other, and fails only if
    /// data is lost that no request can tell of.
    pub fn iclose<F: Form<'static>>(self, form: F) -> Result<F::Output<()>> {
        self.start_closing(form)
    }

    pub(super) fn start_closing<F: Form<'static>>(&self, form: F) -> Result<F::Output<()>> {
        // Without its request, a split collective leaves its failure to the close.
        drop(self.take_split());
        self.open.is_closing.store(true, Relaxed);
        self.in_turn_fixed(form, async |turn, _| close(turn).await)
    }

    pub fn delete(name: impl AsRef<Path>) -> Result<()> {
        File::idelete(Blocking, name)
    }

    pub fn idelete<F: Form<'static>>(form: F, name: impl AsRef<Path>) -> Result<F::Output<()>> {
        Process::running()?;
        let name = Name::parse(name.as_ref());
        let delete = Task::new(FILE_ACCESS, async move |schedule| {
            schedule.offload(move || posix::delete(&name?.path)).await
        });
        form.once(None, OnNoFile(delete))
    }

    /// `MPI_File_get_size`
    pub fn bytes(&self) -> Result<u64> {
        self.in_turn_freeable(Blocking, async |turn, _| {
            turn.check(Needs::Object)?;
            turn.on_disk(|storage| storage.data.len()).await
        })
    }

    pub fn set_size(&self, bytes: u64) -> Result<()> {
        self.iset_size(Blocking, bytes)
    }

    /// Collective, with the same size in all members. It moves no pointer.
    pub fn iset_size<F: Form<'static>>(&self, form: F, bytes: u64) -> Result<F::Output<()>> {
        self.resize(form, self.mode().check_seekable().map(|()| bytes), Descriptor::set_len)
    }

    pub fn preallocate(&self, bytes: u64) -> Result<()> {
        self.ipreallocate(Blocking, bytes)
    }

    /// Collective, with the same size in all members. It reserves space for the file's first `bytes`
    /// bytes, and never shortens it.
    pub fn ipreallocate<F: Form<'static>>(&self, form: F, bytes: u64) -> Result<F::Output<()>> {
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
        self.in_turn_fixed(form, async move |turn, _| {
            let bytes = agree(turn.schedule, allowed).await?.same(0, "the size")?;
            let resized = match turn.schedule.object().rank() {
                0 => turn.on_disk(move |storage| resize(&mut storage.data, bytes)).await,
                _ => Ok(()),
            };
            turn.record(&resized);
            agree(turn.schedule, resized.map(|()| [])).await.map(drop)
        })
    }
}
