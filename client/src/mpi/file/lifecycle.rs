//! Opening, sizing, closing and deleting files.
//!
//! What must be done once, rank 0 does between two votes: after all members' earlier calls, and before
//! any of their later ones.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::counter::Counters;
use super::name::Name;
use super::posix::{self, Descriptor};
use super::turn::{Chore, Turn};
use super::view::LIMIT;
use super::vote::{self, agree};
use super::{File, HINTS, Mode, Open, PERMISSIONS, Storage, flush, number_in_effect};
use crate::base::object::{Draft, Kind};
use crate::base::process::Process;
use crate::mpi::request::{Blocking, Form};
use crate::progress::{Birth, Needs, Round, enter};
use crate::{Comm, Error, Info, Result, ensure};

/// Files are counted apart from a communicator's other children.
const SALT: u64 = 2;

/// This rank's descriptor, and where it would have the pointers start.
type Opened = (Box<Descriptor>, u64);

async fn open_here(round: &Round, name: &Name, mode: Mode, creates: bool) -> Result<Opened> {
    let name = name.clone();
    let permissions = creates.then(|| number_in_effect(round.object(), &PERMISSIONS, 8) as u32);
    let open = move || {
        let mut data = Box::new(Descriptor::open(name, mode, permissions)?);
        let position = if mode.has(Mode::APPEND) { data.len()? } else { 0 };
        Ok((data, position))
    };
    round.errand(open).await
}

/// Waits until all members have called, with one mode, and gives the counters that they share.
async fn meet(round: &Round, checked: Result<()>, mode: Mode) -> Result<Counters> {
    let offset =
        if round.object().rank() == 0 { Counters::allocate(round).map(|it| it.offset) } else { Ok(0) };
    let votes = agree(round, checked.and(offset).map(|offset| [mode.0.into(), offset])).await?;
    votes.same(0, "the access mode")?;
    Ok(Counters { offset: votes.max(1) })
}

/// Opens the file in all members. None touches it before all have called, as one may yet delete it.
async fn open_together(round: &Round, name: PathBuf, parsed: Result<Name>, mode: Mode) -> Result<Arc<Open>> {
    let counters = meet(round, check(&parsed), mode).await?;
    let (parsed, mut created) = (parsed?, None);
    if mode.has(Mode::CREATE) {
        if round.object().rank() == 0 {
            created = Some(open_here(round, &parsed, mode, true).await);
        }
        agree(round, created.iter().try_for_each(check).map(|()| [])).await?;
    }
    let opened =
        if let Some(created) = created { created } else { open_here(round, &parsed, mode, false).await };
    let position = agree(round, opened.as_ref().map(|&(_, end)| [end]).map_err(Error::clone)).await?.max(0);
    Ok(Open::new(round.object(), name, opened?.0, counters, position))
}

fn check<T>(result: &Result<T>) -> Result<()> {
    result.as_ref().map(drop).map_err(Error::clone)
}

async fn close(turn: Turn) -> Result<()> {
    let (round, deletes) = (&turn.round, turn.open.mode.has(Mode::DELETE_ON_CLOSE));
    // After a fault there is no one to agree with, and a rank has only its own error.
    let vote = async |own: Result<()>| match agree(round, own.clone().map(|()| [])).await {
        Err(error) if !vote::is_agreed(&error) => (own, false),
        agreed => (agreed.map(drop), true),
    };
    let (flushed, is_whole) = vote(turn.flush_for_good().await).await;
    if is_whole {
        round.engine().release_held(round.object());
    }
    // Rank 0 may be the one that is dead.
    let is_deleter = deletes && (round.object().rank() == 0 || !is_whole);
    let closed = turn.on_disk(move |Storage { data, .. }| {
        let deleted = if is_deleter { data.delete() } else { Ok(()) };
        data.close().and(deleted)
    });
    let closed = closed.await;
    turn.record(&closed);
    flushed.and(vote(closed).await.0)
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
        let draft = Draft {
            kind: Kind::File,
            errhandler: File::default_owner().errhandler(),
            ..comm.draft(comm.shape.clone(), hints)
        };
        let made = {
            let inside = enter();
            inside.cx().heed();
            let made = inside.cx().engine().make_child(comm, Birth::Collective, SALT, draft);
            made.inspect(|child| child.hints.present(child, info))
        };
        let start = move |round: Round| async move {
            let handle = made?;
            // An error that all have agreed on must not revoke the object: that could reach a member first.
            let build = async |round: &Round| match Box::pin(open_together(round, name, parsed, mode)).await {
                Err(error) if !vote::is_agreed(&error) => Err(error),
                opened => Ok(opened),
            };
            let open = round.build(&handle, build).await??;
            flush::register(&open);
            Ok(File { handle, open })
        };
        form.once(Some(&comm.handle), Chore::fixed(start))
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
        self.open.is_closing.store(true, Relaxed);
        self.together(form, close)
    }

    pub fn delete(name: impl AsRef<Path>) -> Result<()> {
        File::idelete(Blocking, name)
    }

    pub fn idelete<F: Form<'static>>(form: F, name: impl AsRef<Path>) -> Result<F::Output<()>> {
        Process::running()?;
        let name = Name::parse(name.as_ref());
        let start = move |round: Round| async move { round.errand(move || posix::delete(&name?.path)).await };
        form.once(None, Chore::fixed(start))
    }

    /// `MPI_File_get_size`
    pub fn bytes(&self) -> Result<u64> {
        self.loosely(Blocking, async |turn| {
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
        self.together(form, async move |turn| {
            let bytes = agree(&turn.round, allowed).await?.same(0, "the size")?;
            let resized = match turn.round.object().rank() {
                0 => turn.on_disk(move |storage| resize(&mut storage.data, bytes)).await,
                _ => Ok(()),
            };
            turn.record(&resized);
            agree(&turn.round, resized.map(|()| [])).await.map(drop)
        })
    }
}
