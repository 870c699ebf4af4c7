//! Writes the library that ranks preload to the file that its argument names. `make install` runs it.

use std::{env, fs, io};

fn main() -> io::Result<()> {
    let path = env::args_os().nth(1).ok_or_else(|| io::Error::other("usage: write-loader FILE"))?;
    // Running jobs keep the old file, which must not change under them.
    match fs::remove_file(&path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => fs::write(path, include_bytes!(concat!(env!("OUT_DIR"), "/loader.so"))),
    }
}
