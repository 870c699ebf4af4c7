//! Sessions, and revoking one by a call or by a hint.

use outrigger::errhandler::Errhandler;
use outrigger::file::Mode;
use outrigger::{Class, Comm, File, Immediate, Info, Result, Session, Window};

use crate::job::{folder, own_rank, ranks};
use crate::support::{await_cue, await_revoke, die, failure, give_cue, info, kill, members, receive};

/// A communicator of these ranks of the job, if the caller is one of them.
fn among(session: &Session, ranks: &[usize]) -> Result<Option<Comm>> {
    if !ranks.contains(&own_rank()) {
        return Ok(None);
    }
    Comm::from_group(&session.group("mpi://WORLD")?.incl(ranks)?, "among", &Info::new())
}

fn everyone(session: &Session) -> Result<Comm> {
    Comm::from_group(&session.group("mpi://WORLD")?, "everyone", &Info::new()).map(Option::unwrap)
}

#[test]
fn sessions_come_and_go_before_beside_and_after_the_world() {
    ranks(3).run_bare(|| {
        let use_a_session = || {
            let session = Session::new(&Info::new())?;
            assert_eq!(members(&everyone(&session)?)?, [0, 1, 2]);
            session.finalize();
            Ok::<_, outrigger::Error>(())
        };
        use_a_session()?;
        let world = outrigger::init()?;
        use_a_session()?;
        world.finalize()?;
        use_a_session()?;
        assert_eq!(failure(outrigger::init()), Some(Class::Other));
        Ok(())
    });
}

#[test]
fn process_sets_name_the_job_the_process_and_its_node() {
    ranks(4).on_nodes(&[2]).run_bare(|| {
        let session = Session::new(&Info::new())?;
        let sizes = Session::PROCESS_SETS.map(|name| session.group(name).map(|group| group.size()));
        assert_eq!(sizes, [Ok(4), Ok(1), Ok(2)]);
        assert_eq!(session.process_set_info("mpi://WORLD")?.get("mpi_size"), Some("4"));
        assert_eq!(failure(session.group("mpi://MOON")), Some(Class::Arg));
        Ok(())
    });
}

#[test]
fn revoking_a_session_ends_all_derived_from_it_and_nothing_else() {
    ranks(3).run(|world| {
        let (session, other) = (Session::new(&Info::new())?, Session::new(&Info::new())?);
        let (root, bystander) = (everyone(&session)?, everyone(&other)?);
        let mut derived = (0..200).map(|_| root.dup()).collect::<Result<Vec<_>>>()?;
        derived.push(derived[0].split(Some(0), 0)?.unwrap().shrink()?);
        world.barrier()?;
        if world.rank() == 2 {
            session.revoke_all();
        }
        derived.iter().chain([&root]).for_each(|comm| await_revoke(comm));
        assert_eq!([members(world)?, members(&bystander)?, members(&everyone(&session)?)?], [[0, 1, 2]; 3]);
        Ok(())
    });
}

#[test]
fn revoking_a_session_ends_its_windows_and_files() {
    ranks(3).run(|world| {
        let session = Session::new(&Info::new())?;
        let comm = everyone(&session)?;
        let window = Window::allocate(&comm, 8, 1, &Info::new())?;
        let file = File::open(&comm, folder().join("data"), Mode::CREATE | Mode::RDWR, &Info::new())?;
        comm.free().and(world.barrier())?;
        if world.rank() == 1 {
            session.revoke_all();
        }
        assert_eq!([failure(window.fence(false)), failure(file.sync())], [Some(Class::Revoked); 2]);
        Ok(window.free().and(file.close())?)
    });
}

#[test]
fn revoking_a_session_ends_a_constructor_that_waits_for_others() {
    ranks(2).run(|world| {
        let session = Session::new(&Info::new())?;
        let group = session.group("mpi://WORLD")?;
        if world.rank() == 1 {
            await_cue("revoked");
        }
        let making = Comm::ifrom_group(Immediate, &group, "late", &Info::new(), Errhandler::Return)?;
        if world.rank() == 0 {
            session.revoke_all();
        }
        let used = making.wait().and_then(|comm| comm.unwrap().barrier());
        if world.rank() == 0 {
            give_cue("revoked");
        }
        assert_eq!(failure(used), Some(Class::Revoked));
        Ok(())
    });
}

#[test]
fn a_session_revoke_does_not_spread_through_other_ranks() {
    ranks(3).run(|world| {
        let session = Session::new(&Info::new())?;
        let [first, second, third] = [[0, 1], [0, 2], [1, 2]].map(|pair| among(&session, &pair).unwrap());
        world.barrier()?;
        if world.rank() == 0 {
            session.revoke_all();
        }
        first.iter().chain(&second).for_each(|comm| await_revoke(comm));
        world.barrier()?;
        assert!(third.iter().all(|third| members(third) == Ok(vec![1, 2])));
        Ok(())
    });
}

#[test]
fn the_error_range_says_whose_death_revokes() {
    ranks(3).losing(1).run(|world| {
        // For each range: whether a communicator with the victim, one without it in the same session,
        // and one without it in a session of its own are revoked.
        let ranges = [
            ("operation", [false, false, false]),
            ("group", [true, false, false]),
            ("session", [true, true, false]),
            ("global", [true, true, true]),
        ];
        let mut watched = Vec::new();
        let mut sessions = Vec::new();
        for (range, expected) in ranges {
            let [shared, own] = [(); 2].map(|()| Session::new(&info(&[("mpi_error_range", range)])).unwrap());
            let comms = [Some(everyone(&shared)?.dup()?), among(&shared, &[0, 1])?, among(&own, &[0, 1])?];
            watched.push((range, comms, expected));
            sessions.push([shared, own]);
        }
        kill(world, 2);
        for (range, comms, expected) in watched {
            assert_eq!(comms.map(|comm| comm.unwrap().is_revoked()), expected, "with range {range}");
        }
        Ok(())
    });
}

#[test]
fn a_death_revokes_the_session_of_a_rank_that_is_away() {
    ranks(3).losing(1).run(|world| {
        let hints = [("mpi_error_range", "group"), ("mpi_error_scope", "session")];
        let session = Session::new(&info(if world.rank() == 0 { &hints } else { &[] }))?;
        let (_with_victim, with_waiter) = (among(&session, &[0, 2])?, among(&session, &[0, 1])?);
        world.agree(0)?.into_result()?;
        match world.rank() {
            0 => {
                give_cue("away");
                await_cue("released");
            }
            1 => {
                assert_eq!(failure(receive(&with_waiter.unwrap(), 0, 0)), Some(Class::Revoked));
                give_cue("released");
            }
            _ => {
                await_cue("away");
                die();
            }
        }
        Ok(())
    });
}

#[test]
fn with_session_scope_an_operation_that_reports_a_death_revokes_the_session() {
    ranks(3).losing(1).run(|world| {
        let session = Session::new(&info(&[("mpi_error_scope", "session")]))?;
        let (all, pair) = (everyone(&session)?, among(&session, &[0, 1])?);
        kill(world, 2);
        let pair = pair.unwrap();
        assert_eq!(members(&pair)?, [0, 1]);
        assert!(world.agree(0)?.error.is_some());
        if world.rank() == 0 {
            assert_eq!(failure(receive(&all, 2, 0)), Some(Class::ProcFailed));
        }
        await_revoke(&pair);
        Ok(())
    });
}
