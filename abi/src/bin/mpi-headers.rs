//! Writes the generated headers and the sources of the Fortran modules into a prefix, for `make install`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

macro_rules! generated {
    ($($folder:literal: $($name:literal)+;)*) => {
        [$($(($folder, $name, include_str!(concat!(env!("OUT_DIR"), "/", $name))),)+)*]
    };
}

const FILES: [(&str, &str, &str); 6] = generated! {
    "include": "mpi.h" "mpi-ext.h" "mpif.h";
    "share/outrigger/fortran": "1_mpi_types.F90" "2_mpi.F90" "3_mpi_f08.F90";
};

fn write(folder: &Path, name: &str, text: &str) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join(name), text)
}

fn main() -> ExitCode {
    let Some(prefix) = env::args_os().nth(1).map(PathBuf::from) else {
        eprintln!("usage: mpi-headers PREFIX");
        return ExitCode::FAILURE;
    };
    for (folder, name, text) in FILES {
        if let Err(error) = write(&prefix.join(folder), name, text) {
            eprintln!("mpi-headers: cannot write {}: {error}", prefix.join(folder).join(name).display());
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
