//! Spawning, from Rust.

use outrigger::dynamic::Program;
use outrigger::{Class, Op};

use crate::job::ranks;

#[test]
fn a_revoke_by_a_child_reaches_its_parents_and_they_shrink_together() {
    ranks(2).run_bare(|| {
        let mut world = outrigger::init()?;
        let parents = world.take_parent();
        let is_child = parents.is_some();
        let again = Program {
            args: std::env::args_os().skip(1).collect(),
            ..Program::new(std::env::current_exe()?, 2)
        };
        let others = parents.map_or_else(|| world.spawn(&[again], 1), Ok)?;
        // No one's constructor is overtaken by the revoke.
        assert_eq!(others.agree(1)?.flag, 1);
        if is_child && world.rank() == 1 {
            others.revoke();
        }
        assert_eq!(others.recv(&mut 0u8, 0, 0).unwrap_err().class(), Class::Revoked);
        let (mended, mut sum) = (others.shrink()?, 0usize);
        mended.allreduce(&(1 + usize::from(is_child)), &mut sum, &Op::SUM)?;
        assert_eq!(sum, if is_child { 2 } else { 4 });
        mended.disconnect()?;
        world.finalize()?;
        if is_child {
            std::process::exit(0);
        }
        Ok(())
    });
}
