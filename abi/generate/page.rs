//! Writes `docs/calls.md`, the list of calls that are not built.

use super::calls::{Call, Chapter};

pub fn markdown(chapters: &[Chapter]) -> String {
    let listed = |call: &&Call| !call.name.ends_with("_c");
    let calls = || chapters.iter().flat_map(|chapter| &chapter.calls).filter(listed);
    let mut out = format!(
        "# Calls\n\n\
         `mpi.h` declares every C call of MPI 5.0 and Outrigger's `MPIX_` calls, and the library exports each\n\
         under its `PMPI_` name too. Of these {} calls, {} are built. The others, listed here, report\n\
         `MPI_ERR_UNSUPPORTED_OPERATION` through the error handler. A large-count (`_c`) form is built when\n\
         its ordinary form is, and is not counted.\n\n\
         There are no Fortran bindings, and no buffer may be on a GPU.\n\n\
         This page is generated from `abi/calls/`.\n\n\
         | chapter | not built |\n| --- | --- |\n",
        calls().count(),
        calls().filter(|call| call.binding.is_some()).count(),
    );
    for chapter in chapters {
        let unbuilt = chapter.calls.iter().filter(listed).filter(|call| call.binding.is_none());
        let names: Vec<_> = unbuilt.map(|call| format!("`{}`", call.name)).collect();
        if !names.is_empty() {
            out += &format!("| {} | {} |\n", chapter.title, names.join(" "));
        }
    }
    out
}
