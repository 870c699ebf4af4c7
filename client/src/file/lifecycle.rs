//! Opening, sizing, syncing, closing and deleting files.
//!
//! What must be done once, rank 0 does between two votes: after all members' earlier calls, and before
//! any of their later ones.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use super::pointer::SharedPointer;
use super::posix::{self, Descriptor};
use super::turn::{Chore, Turn};
use super::view::{LIMIT, View};
use super::vote::{agree, cast};
use super::{Cursor, File, HINTS, Mode, Open, PERMISSIONS, Storage, number_in_effect};
use crate::engine::{Birth, Needs, Round, enter};
use crate::object::Draft;
use crate::process::Process;
use crate::request::{Blocking, Form};
use crate::{Comm, Error, Info, Result, ensure};

/// Files are counted apart from a communicator's other children.
const SALT: u64 = 2;

/// Opens the file in all members. The outer error is a fault. The inner one all members have, so it
/// must not revoke the new object: that could reach one of them first.
async fn open_together(round: &Round, path: Result<PathBuf>, mode: Mode) -> Result<Result<Storage>> {
    let object = round.object();
    let permissions = (object.rank() == 0).then(|| number_in_effect(object, &PERMISSIONS, 8) as u32);
    let open = async || {
        let path = path.clone()?;
        round
            .errand(move || {
                Descriptor::open(path, mode, permissions).and_then(|data| Ok((data.len()?, data)))
            })
            .await
    };
    let mut opened = if object.rank() == 0 { Some(open().await) } else { None };
    let own = match &opened {
        Some(Ok((bytes, _))) => Ok([mode.0.into(), *bytes, RandomState::new().hash_one(object.id)]),
        Some(Err(error)) => Err(error.clone()),
        None => path.clone().map(|_| [mode.0.into(), 0, 0]),
    };
    let votes = cast(round, own)?.count().await?;
    let votes = match votes.and_then(|votes| votes.same(0, "the access mode").map(|_| votes)) {
        Ok(votes) => votes,
        Err(error) => return Ok(Err(error)),
    };
    let opened = if let Some(opened) = opened.take() { opened } else { open().await };
    let agreed = cast(round, opened.as_ref().map(|_| []).map_err(Error::clone))?.count().await?;
    Ok(agreed.and(opened).and_then(|(_, data)| {
        let position = if mode.has(Mode::APPEND) { votes.max(1) } else { 0 };
        let nonce = (object.size() > 1).then(|| votes.max(2));
        Ok(Storage { data, pointer: SharedPointer::new(&path?, nonce, position), suits_pooling: false })
    }))
}

async fn close(turn: Turn) -> Result<()> {
    let (round, deletes) = (&turn.round, turn.open.mode.has(Mode::DELETE_ON_CLOSE));
    // After a fault there is no one to agree with, and a rank has only its own error.
    let vote = async |own: Result<()>| match cast(round, own.clone().map(|()| [])) {
        Ok(ballot) => ballot.count().await.map_or((own, false), |votes| (votes.map(drop), true)),
        Err(_) => (own, false),
    };
    let stored = turn.on_disk(move |storage| if deletes { Ok(()) } else { storage.data.sync() });
    let (stored, is_whole) = vote(stored.await).await;
    // Rank 0 may be the one that is dead.
    let is_deleter = deletes && (round.object().rank() == 0 || !is_whole);
    let cleared = turn.on_disk(move |Storage { data, pointer, .. }| {
        let deleted = if is_deleter { data.delete() } else { Ok(()) };
        data.close();
        pointer.discard().and(deleted)
    });
    stored.and(vote(cleared.await).await.0)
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
        let path = mode.check().and_then(|()| posix::anchor(&name));
        let hints = &HINTS[usize::from(!mode.has(Mode::CREATE))..];
        let draft =
            Draft { errhandler: File::default_owner().errhandler(), ..comm.draft(comm.shape.clone(), hints) };
        let made = {
            let inside = enter();
            inside.cx().heed();
            let made = inside.cx().engine().make_child(comm, Birth::Collective, SALT, draft);
            made.inspect(|child| child.hints.present(child, info))
        };
        let start = move |round: Round| async move {
            let handle = made?;
            let storage =
                round.build(&handle, async |round| open_together(round, path, mode).await).await??;
            let open = Open {
                name,
                mode,
                is_atomic: AtomicBool::new(false),
                cursor: Mutex::new(Cursor { view: Arc::new(View::whole()), position: storage.pointer.seen }),
                turns: Mutex::default(),
                storage: Mutex::new(storage),
            };
            Ok(File { handle, open: Arc::new(open), is_closing: false })
        };
        form.once(Some(&comm.handle), Chore { start, is_loose: false })
    }

    pub fn close(self) -> Result<()> {
        self.iclose(Blocking)
    }

    /// Collective. It syncs the file, and ends once the pending operations have and all members have
    /// closed it. If the file is revoked or has a dead member it waits for no other, and does not fail.
    pub fn iclose<F: Form<'static>>(mut self, form: F) -> Result<F::Output<()>> {
        self.start_closing(form)
    }

    pub(super) fn start_closing<F: Form<'static>>(&mut self, form: F) -> Result<F::Output<()>> {
        self.is_closing = true;
        self.together(form, close)
    }

    pub fn delete(name: impl AsRef<Path>) -> Result<()> {
        File::idelete(Blocking, name)
    }

    pub fn idelete<F: Form<'static>>(form: F, name: impl AsRef<Path>) -> Result<F::Output<()>> {
        Process::running()?;
        let path = posix::anchor(name.as_ref());
        let start = move |round: Round| async move { round.errand(move || posix::delete(&path?)).await };
        form.once(None, Chore { start, is_loose: false })
    }

    /// `MPI_File_get_size`
    pub fn bytes(&self) -> Result<u64> {
        self.alone(Blocking, Needs::Object, |storage| storage.data.len())
    }

    pub fn set_size(&self, bytes: u64) -> Result<()> {
        self.iset_size(Blocking, bytes)
    }

    /// Collective, with the same size in all members. It moves no pointer.
    pub fn iset_size<F: Form<'static>>(&self, form: F, bytes: u64) -> Result<F::Output<()>> {
        self.resize(form, bytes, Descriptor::set_len)
    }

    pub fn preallocate(&self, bytes: u64) -> Result<()> {
        self.ipreallocate(Blocking, bytes)
    }

    /// Collective, with the same size in all members. It reserves space for the file's first `bytes`
    /// bytes, and never shortens it.
    pub fn ipreallocate<F: Form<'static>>(&self, form: F, bytes: u64) -> Result<F::Output<()>> {
        self.resize(form, bytes, Descriptor::allocate)
    }

    fn resize<F: Form<'static>>(
        &self,
        form: F,
        bytes: u64,
        resize: fn(&mut Descriptor, u64) -> Result<()>,
    ) -> Result<F::Output<()>> {
        let allowed = self.mode().check_writable().and(self.mode().check_seekable()).and_then(|()| {
            ensure!(bytes <= LIMIT, Arg, "no file can have {bytes} bytes");
            Ok([bytes])
        });
        self.together(form, async move |turn| {
            agree(&turn.round, allowed).await?.same(0, "the size")?;
            let resized = match turn.round.object().rank() {
                0 => turn.on_disk(move |storage| resize(&mut storage.data, bytes)).await,
                _ => Ok(()),
            };
            agree(&turn.round, resized.map(|()| [])).await.map(drop)
        })
    }

    /// Collective. When it returns, what all members have written is on the storage device.
    pub fn sync(&self) -> Result<()> {
        self.together(Blocking, async |turn| {
            turn.check(Needs::Everyone)?;
            let synced = turn.on_disk(|storage| storage.data.sync()).await;
            agree(&turn.round, synced.map(|()| [])).await.map(drop)
        })
    }
}
