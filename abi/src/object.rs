//! What each kind of handle names, and which objects the ABI's constants stand for.

use std::any::Any;
use std::ffi::c_int;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

pub use outrigger::comm::Message;
pub use outrigger::errhandler::Errhandler;
use outrigger::errhandler::Owner;
pub use outrigger::request::AnyRequest as Request;
pub use outrigger::window::Window as Win;
use outrigger::{Class, ForeignWord, Named};
pub use outrigger::{Comm, Datatype, Group, Op, Session};

use crate::c::*;
use crate::handle::{Handle, Handled, Kind, Shared, Table};

macro_rules! kinds {
    ($($number:literal $kind:ident $word:ident $class:ident $objects:ident $names:expr,)*) => {$(
        impl Kind for $kind {
            type Word = $word;
            const NUMBER: u32 = $number;
            const CLASS: Class = Class::$class;
            const NAMES: &[(usize, &str)] = $names;
            #[cfg(openmpi)]
            const OBJECTS: &[Word] = crate::handle::objects::$objects;

            #[inline(always)]
            fn table() -> &'static Table<Self> {
                static TABLE: Table<$kind> = Table::new();
                &TABLE
            }
        }
    )*};
}

kinds! {
    1 Comm Word Comm COMM COMM_NAMES,
    2 Datatype Word Type DATATYPE DATATYPE_NAMES,
    3 Errhandler Word Errhandler ERRHANDLER ERRHANDLER_NAMES,
    4 File WideWord File FILE FILE_NAMES,
    5 Group Word Group GROUP GROUP_NAMES,
    6 Info Word Info INFO INFO_NAMES,
    7 Message Word Request MESSAGE MESSAGE_NAMES,
    8 Op Word Op OP OP_NAMES,
    9 Request Word Request REQUEST REQUEST_NAMES,
    10 Session Word Session SESSION SESSION_NAMES,
    11 Win Word Win WIN WIN_NAMES,
    // Not 12, which the keys that MPICH predefines have where a kind is.
    13 Key u32 Keyval KEY &[(MPI_KEYVAL_INVALID as usize, "MPI_KEYVAL_INVALID")],
}

impl Handled for Win {
    fn holder(&self) -> Option<&Owner> {
        Some(self.owner())
    }
}

/// An open file.
pub struct File {
    pub inner: outrigger::File,
    /// As the program gave it, with any bits that mean nothing.
    pub amode: c_int,
}

impl Handled for File {
    fn holder(&self) -> Option<&Owner> {
        Some(self.inner.owner())
    }

    fn null_holder() -> Option<&'static Owner> {
        Some(outrigger::File::default_owner())
    }
}

/// What the number of an attribute key names. Only the bindings of attributes know the types inside.
pub struct Key {
    /// The client's key, for one kind of object.
    pub entry: Box<dyn Any + Send + Sync>,
    pub callbacks: std::sync::Arc<dyn Any + Send + Sync>,
}

impl Handled for Key {}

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

/// The handle of each named datatype, in the order of [`Named::ALL`], if the ABI has it.
static NAMED: LazyLock<Vec<Option<usize>>> = LazyLock::new(|| {
    let handle =
        |named: &Named| DATATYPE_NAMES.iter().find(|(_, name)| *name == named.name()).map(|row| row.0);
    Named::ALL.iter().map(handle).collect()
});

/// Intel's number for `MPIX_BFLOAT16`.
const MPIX_C_BF16: usize = 0x4c00_0247;

impl Handled for Datatype {
    fn predefined(handle: usize) -> Option<Datatype> {
        let named = match handle {
            MPIX_C_BF16 if cfg!(mpich) => Named::Bfloat16,
            #[cfg(openmpi)]
            MPIX_C_SHORT_FLOAT_COMPLEX | MPIX_CXX_SHORT_FLOAT_COMPLEX => Named::Complex4,
            #[cfg(openmpi)]
            MPI_2COMPLEX | MPI_2DOUBLE_COMPLEX => {
                let half = if handle == MPI_2COMPLEX { Named::Complex } else { Named::DoubleComplex };
                return Datatype::contiguous(2, Datatype::named(half)).inspect(Datatype::commit).ok();
            }
            _ => Named::ALL[NAMED.iter().position(|&other| other == Some(handle))?],
        };
        Some(Datatype::named(named).clone())
    }
}

impl Shared for Datatype {
    fn word(&self) -> &ForeignWord {
        self.foreign()
    }

    fn constant(&self) -> Option<usize> {
        NAMED[self.as_named()? as usize]
    }
}

impl Handled for Group {
    fn predefined(handle: usize) -> Option<Group> {
        (handle == MPI_GROUP_EMPTY).then(Group::empty)
    }
}

/// Only for groups of the world model, since the word is common to a group's copies in all sessions.
impl Shared for Group {
    fn word(&self) -> &ForeignWord {
        self.foreign()
    }

    fn constant(&self) -> Option<usize> {
        self.is_empty().then_some(MPI_GROUP_EMPTY)
    }
}

/// `MPI_User_function`, whose count is an `N`.
pub type UserFunction<N> =
    Option<unsafe extern "C-unwind" fn(*const u8, *mut u8, *mut N, *mut Handle<Datatype>)>;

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
        (handle == MPI_INFO_ENV).then(|| outrigger::environment::info().into())
    }
}
