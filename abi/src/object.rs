//! What each kind of handle names, and which objects the ABI's constants stand for.

use std::sync::atomic::AtomicUsize;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

pub use outrigger::comm::Message;
pub use outrigger::errhandler::Errhandler;
use outrigger::errhandler::Owner;
pub use outrigger::request::AnyRequest as Request;
pub use outrigger::window::Window as Win;
use outrigger::{Class, Named};
pub use outrigger::{Comm, Datatype, Group, Op, Session};

use crate::bind::attributes::Key;
pub use crate::bind::files::File;
use crate::c::*;
use crate::handle::{Handled, Kind, Shared, Table};

macro_rules! kinds {
    ($($number:literal $kind:ident $word:ident $class:ident $names:expr,)*) => {$(
        impl Kind for $kind {
            type Word = $word;
            const NUMBER: u32 = $number;
            const CLASS: Class = Class::$class;
            const NAMES: &[(usize, &str)] = $names;

            #[inline(always)]
            fn table() -> &'static Table<Self> {
                static TABLE: Table<$kind> = Table::new();
                &TABLE
            }
        }
    )*};
}

kinds! {
    1 Comm Word Comm COMM_NAMES,
    2 Datatype Word Type DATATYPE_NAMES,
    3 Errhandler Word Errhandler ERRHANDLER_NAMES,
    4 File usize File FILE_NAMES,
    5 Group Word Group GROUP_NAMES,
    6 Info Word Info INFO_NAMES,
    7 Message Word Request MESSAGE_NAMES,
    8 Op Word Op OP_NAMES,
    9 Request Word Request REQUEST_NAMES,
    10 Session Word Session SESSION_NAMES,
    11 Win Word Win WIN_NAMES,
    // Not 12, which the keys that MPICH predefines have where a kind is.
    13 Key Word Keyval &[(MPI_KEYVAL_INVALID as usize, "MPI_KEYVAL_INVALID")],
}

impl Handled for Win {
    fn holder(&self) -> Option<&Owner> {
        Some(self.owner())
    }
}

impl Handled for Key {}

impl Handled for Request {}

impl Handled for Message {}

impl Handled for Comm {
    #[inline(always)]
    fn holder(&self) -> Option<&Owner> {
        Some(self.owner())
    }
}

impl Handled for Session {
    fn holder(&self) -> Option<&Owner> {
        Some(self.owner())
    }
}

/// The handle of each named datatype, in the order of [`Named::ALL`].
static NAMED: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let handle = |named: &Named| DATATYPE_NAMES.iter().find(|(_, name)| *name == named.name());
    Named::ALL.iter().map(|named| handle(named).expect("the ABI has every named datatype").0).collect()
});

impl Handled for Datatype {
    fn predefined(handle: usize) -> Option<Datatype> {
        NAMED
            .iter()
            .position(|&other| other == handle)
            .map(|index| Datatype::named(Named::ALL[index]).clone())
    }
}

impl Shared for Datatype {
    fn word(&self) -> &AtomicUsize {
        self.foreign()
    }

    fn constant(&self) -> Option<usize> {
        self.as_named().map(|named| NAMED[named as usize])
    }
}

impl Handled for Group {
    fn predefined(handle: usize) -> Option<Group> {
        (handle == MPI_GROUP_EMPTY).then(Group::empty)
    }
}

impl Handled for Op {
    fn predefined(handle: usize) -> Option<Op> {
        Some(match handle {
            MPI_SUM => Op::SUM,
            MPI_PROD => Op::PROD,
            MPI_MIN => Op::MIN,
            MPI_MAX => Op::MAX,
            MPI_BAND => Op::BAND,
            MPI_BOR => Op::BOR,
            MPI_BXOR => Op::BXOR,
            MPI_LAND => Op::LAND,
            MPI_LOR => Op::LOR,
            MPI_LXOR => Op::LXOR,
            MPI_MINLOC => Op::MINLOC,
            MPI_MAXLOC => Op::MAXLOC,
            MPI_REPLACE => Op::REPLACE,
            MPI_NO_OP => Op::NO_OP,
            _ => return None,
        })
    }
}

/// An info object, which threads may change at once.
pub struct Info(Mutex<outrigger::Info>);

impl Info {
    pub fn lock(&self) -> MutexGuard<'_, outrigger::Info> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl From<outrigger::Info> for Info {
    fn from(info: outrigger::Info) -> Info {
        Info(Mutex::new(info))
    }
}

impl Handled for Info {
    fn predefined(handle: usize) -> Option<Info> {
        (handle == MPI_INFO_ENV).then(|| crate::bind::info::environment().into())
    }
}
