//! Files: MPI-IO on POSIX files.
//!
//! A call reads the view and moves the rank's own pointer as it is made. The rest of it waits for its
//! `turn`, so one rank's operations on a file keep their order. `view` maps data to places in the file,
//! `transfer` moves it, `posix` makes the system calls, and a collective call ends in a `vote`, which
//! gives all members the same error. Collective writes that interleave finely meet in a `pool` first.
//! A failure that no request may ever tell of stays `unreported` until a `flush`.

mod access;
mod atomic;
mod counter;
mod flush;
mod lifecycle;
mod lock;
mod mode;
mod name;
mod pointer;
mod pool;
mod posix;
mod representation;
mod split;
mod transfer;
mod turn;
mod unreported;
mod view;
mod vote;

use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex};

pub use self::access::At;
use self::counter::Counters;
pub(crate) use self::flush::flush_session;
pub use self::mode::Mode;
use self::pointer::SharedPointer;
use self::posix::Descriptor;
pub use self::representation::{Batch, Conversion, Custom, Representation};
use self::turn::Turns;
use self::unreported::FileKey;
pub use self::view::View;
use crate::base::errhandler::{Errhandler, Owner};
use crate::base::hints::{Answer, Builtin};
use crate::base::object::Object;
use crate::base::threads::lock;
use crate::mpi::request::{Form, Immediate, Ready};
use crate::progress::Handle;
use crate::{Info, Request, Result};

/// What `outrigger status` calls an operation on a file.
const FILE_ACCESS: &str = "file access";

const PERMISSIONS: Builtin = Builtin {
    key: "file_perm",
    default: "0666",
    at_creation: true,
    consider: |_, value| match u32::from_str_radix(value.trim(), 8) {
        Ok(bits @ ..=0o7777) => Answer::Change(format!("{bits:04o}")),
        _ => Answer::Reject,
    },
    adopt: |_, _| (),
};

const SIEVE_BYTES: Builtin = number_hint("ind_rd_buffer_size", "1048576");
const POOLING: Builtin = Builtin { default: "true", ..Builtin::switch::<0>("collective_buffering") };
const POOL_BYTES: Builtin = number_hint("cb_buffer_size", "1048576");
const POOLS: Builtin = number_hint("cb_nodes", "16");

/// The first is only for a file that is opened with [`Mode::CREATE`].
const HINTS: &[Builtin] = &[
    PERMISSIONS,
    SIEVE_BYTES,
    POOLING,
    POOL_BYTES,
    POOLS,
    Builtin::MEMORY_KINDS,
    Builtin::ERROR_RANGE,
    Builtin::ERROR_SCOPE,
];

/// A hint that is a number from 1 to 2^30.
const fn number_hint(key: &'static str, default: &'static str) -> Builtin {
    let consider = |_: &Object, value: &str| {
        value
            .trim()
            .parse()
            .map_or(Answer::Reject, |number: usize| Answer::Change(number.clamp(1, 1 << 30).to_string()))
    };
    Builtin { key, default, at_creation: false, consider, adopt: |_, _| () }
}

fn number_in_effect(object: &Object, hint: &Builtin, radix: u32) -> usize {
    object.hints.get(hint.key).and_then(|value| usize::from_str_radix(&value, radix).ok()).unwrap_or(0)
}

/// A file that the members of a communicator have opened. What it shares with communicators and windows
/// is on [`Object`].
///
/// ```no_run
/// use outrigger::file::{At, File, Mode};
/// # fn main() -> outrigger::Result<()> {
/// # let world = outrigger::init()?;
/// let file = File::open(&world, "ranks.bin", Mode::CREATE | Mode::WRONLY, &outrigger::Info::new())?;
/// file.write_all(At::Shared, &world.rank())?;
/// file.close()?;
/// # world.finalize() }
/// ```
///
/// Dropping it starts to close it, and does not wait. If data is lost, the end of its session says so.
pub struct File {
    handle: Handle,
    open: Arc<Open>,
    /// The split collective that has begun.
    split: Mutex<Option<Request<'static>>>,
}

/// What a file's pending operations share with it.
struct Open {
    key: FileKey,
    /// As the program gave it.
    name: PathBuf,
    mode: Mode,
    is_atomic: AtomicBool,
    is_closing: AtomicBool,
    counters: Counters,
    pointer: SharedPointer,
    cursor: Mutex<Cursor>,
    turns: Mutex<Turns>,
    /// Only the operation whose turn it is locks this.
    storage: Mutex<Storage>,
}

#[derive(Clone)]
struct Cursor {
    view: Arc<View>,
    /// This rank's own pointer, in bytes of the stream.
    position: u64,
}

struct Storage {
    data: Box<Descriptor>,
    /// Whether a lock on it reaches all members, once they have tried.
    has_locks: Option<bool>,
    /// Whether the members' views are such that collective writes may gain from pooling.
    suits_pooling: bool,
}

impl Open {
    /// Both pointers start at `position`.
    fn new(
        object: &Object,
        name: PathBuf,
        data: Box<Descriptor>,
        counters: Counters,
        position: u64,
    ) -> Arc<Open> {
        Arc::new(Open {
            key: (object.session.number, object.id),
            name,
            mode: data.mode,
            is_atomic: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
            counters,
            pointer: SharedPointer::new(counters, position),
            cursor: Mutex::new(Cursor { view: Arc::new(View::whole()), position }),
            turns: Mutex::default(),
            storage: Mutex::new(Storage { data, has_locks: None, suits_pooling: false }),
        })
    }
}

impl File {
    /// `MPI_FILE_NULL`: its handler is the one that files start with, and hears of failed opens and deletes.
    pub fn default_owner() -> &'static Owner {
        static OWNER: LazyLock<Owner> = LazyLock::new(|| Owner::new(Errhandler::Return));
        &OWNER
    }

    pub fn mode(&self) -> Mode {
        self.open.mode
    }

    pub fn view(&self) -> Arc<View> {
        lock(&self.open.cursor).view.clone()
    }

    /// Every hint in effect, and the `filename` if an info value can hold it.
    pub fn info(&self) -> Info {
        let mut info = self.handle.info();
        let _ = info.set("filename", &self.open.name.to_string_lossy());
        info
    }

    /// As [`Object::set_info`].
    pub fn iset_info<F: Form<'static>>(&self, form: F, info: &Info) -> Result<F::Output<()>> {
        self.set_info(info);
        form.once(Some(&self.handle), Ready(Ok(())))
    }
}

impl Deref for File {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.handle
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if !self.open.is_closing.load(Relaxed) {
            drop(self.start_closing(Immediate));
        }
    }
}

impl fmt::Debug for File {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "File({:?}, rank {} of {})", self.open.name, self.rank(), self.size())
    }
}
