//! `mpiexec --profile` on a program in Rust.

use outrigger::{Op, scope};
use serde_json::{Value, json};

use crate::job::ranks;

#[test]
fn calls_have_their_rust_names_and_the_lines_that_made_them() {
    let check = |profile: &Value| {
        let source = Vec::from_iter(include_str!("profile.rs").lines());
        for (call, text, calls, bytes) in [
            ("Comm::allreduce", "world.allreduce(", 2, 16),
            ("Comm::isend", "world.isend(", 2, 6),
            ("Comm::recv", "world.recv(", 2, 0),
            ("Request::wait", "send.wait(", 2, 0),
        ] {
            let line = 1 + source.iter().rposition(|line| line.contains(text)).unwrap();
            let site = profile["sites"].as_array().unwrap().iter().find(|site| site["call"] == call).unwrap();
            let found = json!([site["file"], site["line"], site["calls"], site["bytes"]]);
            assert_eq!(found, json!([file!(), line, calls, bytes]), "{call}");
        }
    };
    ranks(2).profiled(check).run(|world| {
        let (peer, mut sum, mut room) = (1 - world.rank(), 0_u64, [0_u8; 3]);
        world.allreduce(&1_u64, &mut sum, &Op::SUM)?;
        scope(|scope| {
            let send = world.isend(scope, &[1_u8, 2, 3], peer, 0)?;
            world.recv(&mut room, peer, 0)?;
            send.wait()
        })?;
        Ok(())
    });
}
