//! Spawning and connecting, from Rust.

use outrigger::dynamic::{Port, Program, close_port, open_port};
use outrigger::{Class, Comm, Info, Op, Session};

use crate::job::ranks;
use crate::support::failure;

fn again(ranks: usize) -> Program {
    let args = std::env::args_os().skip(1).collect();
    Program { args, ..Program::new(std::env::current_exe().unwrap(), ranks) }
}

#[test]
fn finalizing_waits_neither_for_a_revoked_communicator_nor_for_a_sessions() {
    ranks(1).run_bare(|| {
        let (mut world, session) = (outrigger::init()?, Session::new(&Info::new())?);
        let own = Comm::from_group(&session.group("mpi://SELF")?, "own", &Info::new())?.unwrap();
        if let Some(parent) = world.take_parent() {
            let mut port = [0u8; 200];
            let length = parent.recv(&mut port, 0, 0)?.bytes;
            let lasting = own.connect(str::from_utf8(&port[..length])?, 0)?;
            parent.revoke();
            // The parent still holds the revoked one, and waits for what follows.
            world.finalize()?;
            lasting.send(&7u8, 0, 0)?;
            lasting.disconnect()?;
            session.finalize();
            std::process::exit(0);
        }
        let (child, port, mut word) = (world.spawn(&[again(1)], 0)?, Port::open()?, 0u8);
        child.send(port.name().as_bytes(), 0, 0)?;
        let lasting = own.accept(Some(&port), 0)?;
        lasting.recv(&mut word, 0, 0)?;
        assert_eq!(word, 7);
        lasting.disconnect()?;
        session.finalize();
        Ok(world.finalize()?)
    });
}

#[test]
fn a_revoke_by_a_child_reaches_its_parents_and_they_shrink_together() {
    ranks(2).run_bare(|| {
        let mut world = outrigger::init()?;
        let parents = world.take_parent();
        let is_child = parents.is_some();
        let others = parents.map_or_else(|| world.spawn(&[again(2)], 1), Ok)?;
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

#[test]
fn a_port_that_the_process_keeps_is_known_by_its_name_until_it_is_closed() {
    ranks(2).run(|world| {
        let mut name = [0u8; 200];
        if world.rank() == 1 {
            let length = world.recv(&mut name, 0, 0)?.bytes;
            return Ok(world.self_comm().connect(str::from_utf8(&name[..length])?, 0)?.disconnect()?);
        }
        let port = open_port()?;
        world.send(port.as_bytes(), 1, 0)?;
        world.self_comm().accept_named(&port, 0)?.disconnect()?;
        close_port(&port)?;
        assert_eq!(failure(close_port(&port)), Some(Class::Port));
        assert_eq!(failure(world.self_comm().accept_named(&port, 0)), Some(Class::Port));
        Ok(())
    });
}
