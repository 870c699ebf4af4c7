//! Fills the `@NAME@` gaps in the templates of `mpif.h` and of the modules.

use std::collections::BTreeMap;
use std::path::Path;

use super::super::calls::{Chapter, Param};
use super::super::constants::Section;
use super::super::types::{Direction, HANDLES};
use super::super::{list, prefixed, read};
use super::entries::Linkage;
use super::exports::{SIZED, callbacks, sizeof_name};
use super::{Dummy, Procedure, procedures};

#[derive(Clone, Copy, PartialEq)]
enum Module {
    Mpi,
    /// With the linkage of a procedure that has a buffer.
    F08(Linkage),
}

pub fn fill(template: &Path, chapters: &[Chapter], constants: &[Section]) -> String {
    let gaps: [(&str, &dyn Fn() -> String); 10] = [
        ("@DIRECTIVES@\n", &|| read(&template.with_file_name("directives.inc"))),
        ("@INTEGERS@\n", &|| integers(constants)),
        ("@HANDLES@\n", &|| {
            handles(constants).map(|(_, name, value)| parameter("integer", name, &value)).collect()
        }),
        ("@TYPED_HANDLES@\n", &|| handles(constants).map(typed_handle).collect()),
        ("@SENTINELS@\n", &|| read(&template.with_file_name("sentinels.inc"))),
        ("@EXTERNALS@\n", &externals),
        ("@TYPES@\n", &|| HANDLES.map(handle_type).concat()),
        ("@SIZEOF@\n", &|| ["", "P"].map(sizeof).concat()),
        ("@INTERFACES@\n", &|| interfaces(chapters)),
        ("@GENERICS@\n", &|| generics(chapters)),
    ];
    gaps.iter().fold(
        read(template),
        |text, (gap, fill)| if text.contains(gap) { text.replace(gap, &fill()) } else { text },
    )
}

/// Two lines that are right in both fixed and free form.
fn parameter(ty: &str, name: &str, value: &str) -> String {
    format!("      {ty} {name}\n      parameter ({name}={value})\n")
}

fn number(literal: &str) -> i64 {
    let parsed =
        literal.strip_prefix("0x").map_or_else(|| literal.parse(), |digits| i64::from_str_radix(digits, 16));
    parsed.unwrap_or_else(|_| panic!("`{literal}` is not a number"))
}

/// A string needs no terminator, and a status is indexed from 1.
fn integers(constants: &[Section]) -> String {
    let mut out = String::new();
    for Section { ty, constants, .. } in
        constants.iter().filter(|it| ["int", "MPI_Offset"].contains(&&*it.ty))
    {
        for (name, value) in constants.iter().filter(|(name, _)| !name.starts_with("MPI_T_")) {
            let (name, value) = match name.strip_prefix("MPI_F_") {
                Some("STATUS_SIZE") => (prefixed("STATUS_SIZE"), number(value)),
                Some(field) => (prefixed(field), number(value) + 1),
                None => (name.clone(), number(value) - i64::from(name.starts_with("MPI_MAX_"))),
            };
            out += &parameter(
                if ty == "int" { "integer" } else { "integer(kind=8)" },
                &name,
                &value.to_string(),
            );
        }
    }
    for (name, kind) in [("INTEGER", "4"), ("ADDRESS", "8"), ("OFFSET", "8"), ("COUNT", "8")] {
        out += &parameter("integer", &format!("MPI_{name}_KIND"), kind);
    }
    out
}

/// Each predefined handle's type, name and value.
fn handles(constants: &[Section]) -> impl Iterator<Item = (&str, &str, String)> {
    let sections =
        constants.iter().filter(|section| HANDLES.contains(&section.ty.trim_start_matches("MPI_")));
    sections.flat_map(|Section { ty, constants, .. }| {
        constants.iter().map(move |(name, value)| (&**ty, &**name, number(value).to_string()))
    })
}

fn typed_handle((ty, name, value): (&str, &str, String)) -> String {
    format!("  type({ty}), parameter :: {name} = {ty}({value})\n")
}

fn externals() -> String {
    let names = callbacks().into_iter().filter(|(name, _)| !name.ends_with("_c"));
    names.map(|(name, _)| format!("      external {}\n", name.to_uppercase())).collect()
}

fn handle_type(kind: &str) -> String {
    let compare = |(operator, test)| {
        let name = format!("outrigger_{}_{test}", kind.to_lowercase());
        format!(
            "  interface operator({operator})\n    elemental logical function {name}(left, right)\n      import\n      \
             type(MPI_{kind}), intent(in) :: left, right\n    end function\n  end interface\n  private :: {name}\n"
        )
    };
    let operators = [("==", "eq"), ("/=", "ne")].map(compare).concat();
    format!("  type, bind(C) :: MPI_{kind}\n    integer(kind=4) :: MPI_VAL\n  end type\n{operators}\n")
}

fn sizeof(prefix: &str) -> String {
    let mut out = format!("  interface {prefix}MPI_Sizeof\n");
    for (ty, declared, _) in SIZED {
        let specific = |rank: usize| {
            let shape = if rank == 0 { String::new() } else { format!("({}*)", "1, ".repeat(rank - 1)) };
            format!(
                "    subroutine {prefix}{}(x, size, ierror)\n      {declared} :: x{shape}\n      \
                 integer, intent(out) :: size\n      integer, optional, intent(out) :: ierror\n    end subroutine\n",
                sizeof_name(ty, rank)
            )
        };
        let specifics: String = (0..=7).map(specific).collect();
        // Not every compiler has these kinds.
        out += &if ty.ends_with("128") {
            format!("#ifdef __GFC_REAL_16__\n{specifics}#endif\n")
        } else {
            specifics
        };
    }
    out + "  end interface\n"
}

fn interfaces(chapters: &[Chapter]) -> String {
    let both = |it| ["", "P"].map(|prefix| interface(it, prefix, Module::Mpi)).concat();
    procedures(chapters).filter(|it| !it.is_large()).map(both).collect()
}

fn generics(chapters: &[Chapter]) -> String {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for procedure in procedures(chapters).filter(|it| !it.is_of_mpi_1()) {
        procedure.generic().into_iter().for_each(|name| by_name.entry(name).or_default().push(procedure));
    }
    let mut out = String::new();
    for ((name, specifics), prefix) in
        by_name.iter().flat_map(|generic| ["", "P"].map(|prefix| (generic, prefix)))
    {
        let with = |linkage| {
            specifics.iter().map(|&it| interface(it, prefix, Module::F08(linkage))).collect::<String>()
        };
        let mut bodies = with(Linkage::F08);
        if specifics[0].has(Dummy::Choice) {
            bodies = format!("#if HAS_DESCRIPTORS\n{}#else\n{bodies}#endif\n", with(Linkage::Descriptors));
        }
        out += &format!("  interface {prefix}{name}\n{bodies}  end interface\n");
    }
    out
}

fn interface(procedure: Procedure<'_>, prefix: &str, module: Module) -> String {
    let (call, mut names, mut declarations) = (procedure.call, Vec::new(), String::new());
    for (param, dummy) in procedure.dummies() {
        names.push(param.name.clone());
        declarations += &declare(procedure, param, dummy, module);
    }
    if procedure.has_ierror() {
        let optional = if module == Module::Mpi { "" } else { ", optional" };
        names.push("ierror".to_owned());
        declarations += &format!("      integer{optional}, intent(out) :: ierror\n");
    }
    let (suffix, binding) = match module {
        Module::Mpi => ("", ""),
        Module::F08(Linkage::Descriptors) => ("_f08ts", " bind(C)"),
        Module::F08(_) => ("_f08", ""),
    };
    let (ty, unit) = match call.value.as_ref().map(|ty| &*ty.base) {
        None => ("", "subroutine"),
        Some("double") => ("real(kind=8) ", "function"),
        Some(_) => ("integer(kind=8) ", "function"),
    };
    let names = names.chunks(4).map(|names| list(names.to_vec())).collect::<Vec<_>>().join(", &\n        ");
    let name = format!("{prefix}{}{suffix}", call.name);
    format!(
        "    {ty}{unit} {name}( &\n        {names}){binding}\n      import\n{declarations}    end {unit}\n"
    )
}

fn declare(procedure: Procedure<'_>, Param { name, ty }: &Param, dummy: Dummy, module: Module) -> String {
    let is_f08 = module != Module::Mpi;
    let mut shape = if ty.is_array { "(*)" } else { "" };
    let mut intent = match ty.direction {
        // The program may give a variable that stands for none.
        _ if dummy == Dummy::Status && ty.direction == Direction::Out => "",
        Direction::Out if name.ends_with("weights") || name.ends_with("errcodes") => "",
        Direction::Value | Direction::In => ", intent(in)",
        // C passes this request by its address, but only reads it.
        _ if procedure.call.name == "MPI_Cancel" => ", intent(in)",
        _ if matches!(dummy, Dummy::Triples | Dummy::Words) => ", intent(in)",
        // These stay as they are if the flag is false, or where there is no more to store.
        Direction::Out if ty.is_array || procedure.has(Dummy::Logical) && dummy != Dummy::Logical => "",
        Direction::Out => ", intent(out)",
        Direction::InOut => ", intent(inout)",
    };
    let declared = match dummy {
        Dummy::Choice if module == Module::F08(Linkage::Descriptors) => {
            (shape, intent) = ("(..)", if ty.direction == Direction::In { intent } else { "" });
            let is_blocking = procedure.call.form.is_some()
                || ["packing", "operations"].contains(&&*procedure.chapter.module);
            if is_blocking && procedure.request().is_none() { "type(*)" } else { "type(*), asynchronous" }
                .to_owned()
        }
        Dummy::Allocated | Dummy::Detached if is_f08 => "type(C_PTR)".to_owned(),
        Dummy::Choice | Dummy::Allocated | Dummy::Detached => {
            return format!("      ANY_TYPE_AND_RANK {name}\n      ANY_TYPE :: {name}(*)\n");
        }
        Dummy::Callback if is_f08 => return format!("      procedure({}) :: {name}\n", prefixed(&ty.base)),
        Dummy::Callback => return format!("      external :: {name}\n"),
        Dummy::Integer(Some(kind)) => format!("integer(kind={kind})"),
        Dummy::Logical => "logical".to_owned(),
        Dummy::Handle | Dummy::Status if is_f08 => format!("type({})", prefixed(&ty.base)),
        Dummy::TypedStatus => "type(MPI_Status)".to_owned(),
        Dummy::Text | Dummy::Words => "character(len=*)".to_owned(),
        _ => "integer".to_owned(),
    };
    match dummy {
        Dummy::Status if !is_f08 && ty.is_array => shape = "(MPI_STATUS_SIZE, *)",
        Dummy::Status if !is_f08 => shape = "(MPI_STATUS_SIZE)",
        Dummy::Triples => shape = "(3, *)",
        Dummy::Words => shape = if name == "array_of_argv" { "(count, *)" } else { "(*)" },
        _ => {}
    }
    let is_kept =
        is_f08 && procedure.request().is_some() && (ty.is_array || ty.direction != Direction::Value);
    let is_kept = is_kept && !["request", "message"].contains(&&**name) && dummy != Dummy::Choice;
    format!("      {declared}{intent}{} :: {name}{shape}\n", if is_kept { ", asynchronous" } else { "" })
}
