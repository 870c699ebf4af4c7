//! The other names of the Fortran library's procedures, and the data that compiled modules count on.

use super::super::Abi;
use super::super::calls::Chapter;
use super::super::constants::Section;
use super::super::types::HANDLES;
use super::Dummy;
use super::entries::{self, Linkage};

/// The types that `MPI_Sizeof` takes: Open MPI's name for each, its declaration, and its bytes.
pub const SIZED: [(&str, &str, usize); 12] = [
    ("character", "character", 1),
    ("logical", "logical", 4),
    ("int8", "integer(kind=1)", 1),
    ("int16", "integer(kind=2)", 2),
    ("int32", "integer(kind=4)", 4),
    ("int64", "integer(kind=8)", 8),
    ("real32", "real(kind=4)", 4),
    ("real64", "real(kind=8)", 8),
    ("complex32", "complex(kind=4)", 8),
    ("complex64", "complex(kind=8)", 16),
    ("real128", "real(kind=16)", 16),
    ("complex128", "complex(kind=16)", 32),
];

pub fn sizeof_name(ty: &str, rank: usize) -> String {
    if rank == 0 { format!("mpi_sizeof_{ty}_scalar") } else { format!("mpi_sizeof_{ty}_r{rank}") }
}

/// The calls that are written by hand, each as `outrigger_` and its name.
const BY_HAND: [&str; 8] = [
    "address",
    "type_extent",
    "type_lb",
    "type_ub",
    "type_hvector",
    "type_hindexed",
    "type_struct",
    "f_sync_reg",
];

const OLDER_NAMES: [(&str, &str); 7] = [
    ("errhandler_create", "comm_create_errhandler"),
    ("errhandler_set", "comm_set_errhandler"),
    ("errhandler_get", "comm_get_errhandler"),
    ("alloc_mem_cptr", "alloc_mem"),
    ("win_allocate_cptr", "win_allocate"),
    ("win_allocate_shared_cptr", "win_allocate_shared"),
    ("win_shared_query_cptr", "win_shared_query"),
];

/// The predefined callbacks, each with the function that it is.
pub fn callbacks() -> Vec<(String, &'static str)> {
    let mut all = vec![("mpi_dup_fn".to_owned(), "outrigger_dup_integer")];
    for kind in ["", "comm_", "type_", "win_"] {
        all.extend((!kind.is_empty()).then(|| (format!("mpi_{kind}dup_fn"), "outrigger_dup")));
        all.push((format!("mpi_{kind}null_copy_fn"), "outrigger_null_copy"));
        all.push((format!("mpi_{kind}null_delete_fn"), "outrigger_null_delete"));
    }
    all.extend(["", "_c"].map(|end| (format!("mpi_conversion_fn_null{end}"), "outrigger_no_conversion")));
    all
}

/// Each further symbol of a function, with the one that it stands for.
pub fn aliases(chapters: &[Chapter], abi: Abi) -> Vec<(String, String)> {
    let mut out = Vec::new();
    // Open MPI serves compilers with any rule for a procedure's symbol.
    let spellings = |name: &str| match abi {
        Abi::OpenMpi => vec![format!("{name}_"), format!("{name}__"), name.to_owned(), name.to_uppercase()],
        _ => vec![format!("{name}_")],
    };
    let mut add = |names: Vec<String>, target: &str| {
        out.extend(names.into_iter().filter(|name| name != target).map(|name| (name, target.to_owned())));
    };
    for prefix in ["", "p"] {
        for (procedure, _) in entries::all(chapters, abi).filter(|(it, _)| !it.is_large()) {
            let plain = Linkage::Plain.symbol(prefix, procedure.call);
            let mut names = spellings(plain.trim_end_matches('_'));
            names.extend(
                (!procedure.has(Dummy::Detached)).then(|| Linkage::F08.symbol(prefix, procedure.call)),
            );
            add(names, &plain);
        }
        for name in BY_HAND {
            add(spellings(&format!("{prefix}mpi_{name}")), &format!("outrigger_{name}"));
        }
        add(["_", "ts"].map(|end| format!("{prefix}mpi_f_sync_reg_f08{end}")).into(), "outrigger_f_sync_reg");
        for (older, newer) in OLDER_NAMES {
            add(spellings(&format!("{prefix}mpi_{older}")), &format!("{prefix}mpi_{newer}_"));
        }
        for (ty, _, bytes) in SIZED {
            let names = (0..=15).map(|rank| format!("{prefix}{}_", sizeof_name(ty, rank)));
            add(names.collect(), &format!("outrigger_sizeof_{bytes}"));
        }
        if abi == Abi::OpenMpi {
            add(vec![format!("{prefix}ompi_buffer_detach_f08")], &format!("{prefix}mpi_buffer_detach_f08_"));
        }
    }
    for (name, function) in callbacks() {
        let mut names = spellings(&name);
        names.extend((abi == Abi::OpenMpi).then(|| format!("__mpi_f08_callbacks_MOD_{name}")));
        add(names, function);
    }
    for (kind, test) in HANDLES.iter().flat_map(|kind| ["eq", "ne"].map(|test| (kind.to_lowercase(), test))) {
        let in_module = |module| format!("__{module}_MOD_ompi_{kind}_op_{test}");
        let names = match abi {
            Abi::OpenMpi => modules_of_types(abi).iter().map(in_module).collect(),
            _ => vec![format!("outrigger_{kind}_{test}_")],
        };
        add(names, &format!("outrigger_handles_{test}"));
    }
    out
}

/// Rust exports only what it defines, so each alias is an empty function that the linker script replaces.
pub fn placeholders(aliases: &[(String, String)]) -> String {
    aliases.iter().map(|(name, _)| format!("#[unsafe(no_mangle)]\nextern \"C\" fn {name}() {{}}\n")).collect()
}

pub fn linker_script(aliases: &[(String, String)]) -> String {
    aliases.iter().map(|(name, target)| format!("{name} = {target};\n")).collect()
}

/// The modules that have declared `TYPE(MPI_Comm)` and its kin.
fn modules_of_types(abi: Abi) -> &'static [&'static str] {
    if abi == Abi::OpenMpi { &["mpi_f08_types", "mpi_types"] } else { &["outrigger_types"] }
}

/// What gfortran takes from a module's object file: the constants of derived types, and the types' descriptions.
pub fn module_data(constants: &[Section], abi: Abi) -> String {
    let mut out = String::new();
    let module = if abi == Abi::OpenMpi { "mpi_f08_types" } else { "mpi_f08" };
    let handles = constants.iter().filter(|section| HANDLES.contains(&section.ty.trim_start_matches("MPI_")));
    for (name, value) in handles.flat_map(|section| &section.constants) {
        let name = name.to_lowercase();
        let mut symbols = vec![format!("__{module}_MOD_{name}")];
        symbols.extend((abi == Abi::OpenMpi).then(|| format!("ompi_f08_{}", name.trim_end_matches("_t"))));
        out.extend(
            symbols.iter().map(|symbol| format!("#[unsafe(no_mangle)]\nstatic {symbol}: c_int = {value};\n")),
        );
    }
    let mut describe = |module: &str, ty: String, ints: &str| {
        let [table, initial, copy] =
            ["vtab", "def_init", "copy"].map(|part| format!("__{module}_MOD___{part}_{ty}"));
        out += &format!("derived_type!(\"{ty}\", {ints}, {table}, {initial}, {copy});\n");
    };
    for module in modules_of_types(abi) {
        HANDLES
            .iter()
            .for_each(|kind| describe(module, format!("{module}_Mpi_{}", kind.to_lowercase()), "1"));
        describe(module, format!("{module}_Mpi_status"), "c::MPI_F_STATUS_SIZE as usize");
    }
    ["C_ptr", "C_funptr"].iter().for_each(|ty| describe(module, format!("__iso_c_binding_{ty}"), "2"));
    out
}
