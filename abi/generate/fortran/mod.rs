//! The calls as Fortran has them. [`entries`] writes their procedures, [`exports`] those procedures' other names, and
//! [`sources`] `mpif.h` and the modules.

pub mod entries;
pub mod exports;
pub mod sources;

use super::calls::{Call, Chapter, Param};
use super::types::Direction;

/// The chapters that Fortran lacks. It has the removed calls with other types, and so not from the table.
const C_ALONE: [&str; 4] = ["tools", "removed", "mpich", "openmpi"];

/// A call that Fortran has.
#[derive(Clone, Copy)]
pub struct Procedure<'a> {
    pub call: &'a Call,
    pub chapter: &'a Chapter,
}

/// What an argument is in Fortran.
#[derive(Clone, Copy, PartialEq)]
pub enum Dummy {
    /// C's `argc` and `argv`, and the arguments of `MPI_Pcontrol` after the first.
    Absent,
    /// With its kind, unless that is the default one.
    Integer(Option<&'static str>),
    Logical,
    Handle,
    Status,
    /// A status that is a derived type, or an array, in all three forms.
    TypedStatus,
    StatusArray,
    /// A buffer of any type and rank.
    Choice,
    /// The address of memory that the library has allocated.
    Allocated,
    /// The address of a buffer that is detached. Only `mpi_f08` gets it.
    Detached,
    Text,
    /// An array of strings.
    Words,
    Triples,
    Callback,
}

pub fn procedures(chapters: &[Chapter]) -> impl Iterator<Item = Procedure<'_>> {
    let chapters = chapters.iter().filter(|chapter| !C_ALONE.contains(&&*chapter.module));
    let all = chapters.flat_map(|chapter| chapter.calls.iter().map(move |call| Procedure { call, chapter }));
    all.filter(|it| !["_toint", "_fromint", "_c2f", "2c"].iter().any(|part| it.call.name.contains(part)))
}

/// The C library's function for a call that has a binding of its own for Fortran.
pub fn twin(call: &Call) -> String {
    format!("outrigger_fortran_{}", call.name.trim_start_matches("MPI_").to_lowercase())
}

impl<'a> Procedure<'a> {
    pub fn dummy(self, Param { name, ty }: &Param) -> Dummy {
        const ADDRESS: Dummy = Dummy::Integer(Some("MPI_ADDRESS_KIND"));

        match (&**name, &*ty.base) {
            (_, "...") | ("argc", _) => Dummy::Absent,
            ("argv", _) if self.chapter.module != "processes" => Dummy::Absent,
            ("extra_state" | "attribute_val", _) if self.is_of_mpi_1() => Dummy::Integer(None),
            ("extra_state" | "attribute_val", _) | (_, "Aint") => ADDRESS,
            ("baseptr", _) => Dummy::Allocated,
            ("buffer_addr", _) => Dummy::Detached,
            ("logical_true" | "logical_false", _) | (_, "bool") => Dummy::Logical,
            (_, "void" | "address") => Dummy::Choice,
            (_, "int" | "index" | "length") => Dummy::Integer(None),
            (_, "Count") => Dummy::Integer(Some("MPI_COUNT_KIND")),
            (_, "Offset") => Dummy::Integer(Some("MPI_OFFSET_KIND")),
            (_, "Status") => Dummy::Status,
            (_, "F08_status") => Dummy::TypedStatus,
            (_, "Fint") => Dummy::StatusArray,
            (_, "string" | "char") => Dummy::Text,
            (_, "strings") => Dummy::Words,
            (_, "triple") => Dummy::Triples,
            _ if ty.is_handle() => Dummy::Handle,
            _ if ty.is_callback() => Dummy::Callback,
            (_, base) => panic!("{} has a {base}, which Fortran does not know", self.call.name),
        }
    }

    /// Its arguments but `ierror`.
    pub fn dummies(self) -> impl Iterator<Item = (&'a Param, Dummy)> {
        let all = self.call.params().map(move |param| (param, self.dummy(param)));
        all.filter(|&(_, dummy)| dummy != Dummy::Absent)
    }

    pub fn has(self, wanted: Dummy) -> bool {
        self.dummies().any(|(_, dummy)| dummy == wanted)
    }

    pub fn has_ierror(self) -> bool {
        self.call.value.is_none() && self.call.name != "MPI_Pcontrol"
    }

    /// Whether it is one of the attribute calls that `mpi_f08` leaves out.
    pub fn is_of_mpi_1(self) -> bool {
        ["MPI_Attr_", "MPI_Keyval_"].iter().any(|start| self.call.name.starts_with(start))
    }

    /// Only `mpi_f08` has such calls.
    pub fn is_large(self) -> bool {
        self.call.name.ends_with("_c")
    }

    /// The request that it gives.
    pub fn request(self) -> Option<&'a Param> {
        self.call.params().find(|param| param.ty.base == "Request" && param.ty.direction == Direction::Out)
    }

    /// The name of its generic procedure in `mpi_f08`. It is `None` for a large-count twin whose integers have the same
    /// kinds as its sibling's, which then serves for both.
    pub fn generic(self) -> Option<&'a str> {
        let name = &*self.call.name;
        let Some(plain) = name.strip_suffix("_c").filter(|_| !self.has(Dummy::Callback)) else {
            return Some(name);
        };
        let sibling =
            self.chapter.calls.iter().find(|call| call.name == plain).expect("a twin has a sibling");
        let widths = |call| {
            let dummies = Procedure { call, ..self }.dummies();
            dummies.map(|(_, dummy)| matches!(dummy, Dummy::Integer(Some(_)))).collect::<Vec<_>>()
        };
        (widths(sibling) != widths(self.call)).then_some(plain)
    }
}
