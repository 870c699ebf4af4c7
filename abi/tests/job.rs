//! The C programs in `job/`, which check what the C interface adds to the client: handles, handlers
//! and outputs.

mod common;
mod profile;

use common::{compile, output, tool};

macro_rules! programs {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            let program = compile(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/job/", stringify!($name), ".c"));
            output(tool("mpiexec").args(["-n", "2"]).arg(program));
        }
    )*};
}

programs!(mistakes pending requests);

#[test]
fn exceptions() {
    let program = compile(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/job/exceptions.cc"));
    output(tool("mpiexec").args(["-n", "2"]).arg(program));
}
