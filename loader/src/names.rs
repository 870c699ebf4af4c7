//! Tells an MPI library from any other.

use alloc::vec::Vec;

use crate::bytes::{contains, file_name, find};
use crate::elf::Object;

/// The soname that a file's name stands for. It has only the first number of the version, and lacks the hash that
/// auditwheel adds to a library that it copies into a wheel.
pub fn plain(path: &[u8]) -> Vec<u8> {
    let name = file_name(path);
    let (stem, rest) = name.split_at(find(name, b".so").unwrap_or(name.len()));
    let stem = match stem.split_last_chunk::<9>() {
        Some((before, [b'-', hash @ ..])) if hash.iter().all(u8::is_ascii_hexdigit) => before,
        _ => stem,
    };
    let third_dot = (0..rest.len()).filter(|&at| rest[at] == b'.').nth(2);
    [stem, &rest[..third_dot.unwrap_or(rest.len())]].concat()
}

/// Whether only an MPI's C library has such a name.
pub fn is_mpi(path: &[u8]) -> bool {
    let stems: [&[u8]; 4] = [b"libmpi.so", b"libmpich.so", b"libmpi_abi.so", b"libmpi_cray.so"];
    file_name(path).starts_with(b"libmpi") && stems.iter().any(|stem| plain(path).starts_with(stem))
}

/// Whether it is the name of an MPI's library for Fortran.
pub fn is_fortran(name: &[u8]) -> bool {
    let stems: [&[u8]; 4] = [b"libmpifort", b"libmpichfort", b"libmpi_mpifh", b"libmpi_usempi"];
    stems.iter().any(|stem| file_name(name).starts_with(stem))
}

/// Whether it is the file of a launcher other than ours, with all links resolved.
pub fn is_launcher(path: &[u8]) -> bool {
    let names =
        "mpiexec mpirun mpiexec.hydra mpiexec.gforker mpirun_rsh orterun prte prterun srun salloc sbatch";
    names.split(' ').any(|name| name.as_bytes() == file_name(path))
}

/// Whether it exports what only an MPI does. Stubs for serial builds have no `PMPI_` names, and a profiler that takes
/// over some has no use for both of these.
pub fn implements_mpi(object: &impl Object) -> bool {
    object.definition(b"PMPI_Init").is_some() && object.definition(b"PMPI_Comm_rank").is_some()
}

/// Whether it takes over the end of MPI, at which a profiler reports.
pub fn is_profiler(object: &impl Object) -> bool {
    object.definition(b"MPI_Finalize").is_some() && !implements_mpi(object)
}

/// Whether it has calls of MPI in C or in Fortran, as a profiler does.
pub fn wraps_mpi(object: &impl Object) -> bool {
    // Going through all symbols is slow, so that is only for a library that passes calls on.
    let passes_on =
        object.strings().is_some_and(|names| contains(names, b"PMPI") || contains(names, b"pmpi_"));
    let is_call = |name: &[u8]| [&b"MPI_"[..], b"MPIX_", b"mpi_"].iter().any(|start| name.starts_with(start));
    is_profiler(object) || passes_on && object.exports(is_call)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_loses_its_folder_its_hash_and_its_minor_versions() {
        for (name, soname) in [
            ("/opt/lib/libmpi.so.12.6.2", "libmpi.so.12"),
            ("libmpi_mpifh-0a1b2c3d.so.40.30.0", "libmpi_mpifh.so.40"),
            ("libmpi-parallel.so", "libmpi-parallel.so"),
            ("mpi", "mpi"),
        ] {
            assert_eq!(plain(name.as_bytes()), soname.as_bytes());
        }
    }

    #[test]
    fn profilers_stubs_and_language_libraries_are_no_mpi() {
        assert!(is_mpi(b"libmpi.so.20") && is_mpi(b"/lib/libmpi_cray.so.12"));
        assert!(!is_mpi(b"libmpiP.so") && !is_mpi(b"libmpiseq.so") && !is_mpi(b"libmpifort.so.12"));
    }
}
