//! Writes the generated C headers into a folder, for `make install`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

const HEADERS: [(&str, &str); 2] = [
    ("mpi.h", include_str!(concat!(env!("OUT_DIR"), "/mpi.h"))),
    ("mpi-ext.h", include_str!(concat!(env!("OUT_DIR"), "/mpi-ext.h"))),
];

fn main() -> ExitCode {
    let Some(folder) = env::args_os().nth(1).map(PathBuf::from) else {
        eprintln!("usage: mpi-headers FOLDER");
        return ExitCode::FAILURE;
    };
    for (name, text) in HEADERS {
        let path = folder.join(name);
        if let Err(error) = fs::write(&path, text) {
            eprintln!("mpi-headers: cannot write {}: {error}", path.display());
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
