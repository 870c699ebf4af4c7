//! What only Rust can do with a file. The C cases cover the rest.

use futures_executor::block_on;
use futures_util::join;
use outrigger::file::{At, File, Mode};
use outrigger::hints::Answer;
use outrigger::{Class, Comm, Immediate, Info, Owned, Session};

use crate::job::{folder, ranks};
use crate::support::{LARGE, info, noise};

#[test]
fn an_open_is_joined_with_a_split_and_a_write_owns_its_buffer() {
    ranks(3).run(|world| {
        let path = folder().join("data");
        let open = File::iopen(Immediate, world, &path, Mode::CREATE | Mode::WRONLY, &Info::new())?;
        let split = world.isplit(Immediate, Some(0), 0)?;
        let (file, _child) = block_on(async { join!(open, split) });
        let file = file?;
        let write =
            Owned::start(noise(world.rank(), LARGE), |form, data| file.iwrite_all(form, At::Shared, &*data))?;
        let close = file.iclose(Immediate)?;
        let ((_, written), closed) = block_on(async { join!(write, close) });
        assert_eq!(closed.and(written)?.bytes, LARGE);
        assert!(std::fs::read(path)? == [0, 1, 2].map(|rank| noise(rank, LARGE)).concat());
        Ok(())
    });
}

#[test]
fn dropping_a_file_closes_it_without_waiting() {
    ranks(2).run(|world| {
        let (path, mode) = (folder().join("data"), Mode::CREATE | Mode::RDWR | Mode::DELETE_ON_CLOSE);
        let file = File::open(world, &path, mode, &Info::new())?;
        if world.rank() == 0 {
            drop(file);
            world.barrier()?;
        } else {
            world.barrier()?;
            assert!(path.exists());
            file.close()?;
            assert!(!path.exists());
        }
        Ok(())
    });
}

#[test]
fn a_library_has_a_say_in_a_hint_of_a_file() {
    ranks(1).run(|world| {
        let file = File::open(world, "/dev/null", Mode::RDONLY, &info(&[("cb_nodes", "100")]))?;
        file.subscribe("cb_nodes", "1", |_: &str| Answer::Change("8".into()))?;
        assert_eq!(file.info().get("cb_nodes"), Some("8"));
        assert_eq!(file.info_requested().get("cb_nodes"), Some("100"));
        Ok(file.close()?)
    });
}

#[test]
fn a_write_whose_request_is_dropped_fails_the_next_sync() {
    ranks(2).run(|world| {
        let file = File::open(world, "/dev/full", Mode::WRONLY, &Info::new())?;
        if world.rank() == 1 {
            drop(Owned::start(noise(0, 8), |form, data| file.iwrite(form, At::Shared, &*data))?);
        }
        assert_eq!(file.sync().unwrap_err().class(), Class::NoSpace);
        Ok(file.close()?)
    });
}

#[test]
fn a_session_reports_what_a_dropped_file_has_lost() {
    ranks(1).run(|_| {
        let session = Session::new(&Info::new())?;
        let comm =
            Comm::from_group(&session.group("mpi://SELF")?, "files", &Info::new())?.expect("it is a member");
        let file = File::open(&comm, "/dev/full", Mode::WRONLY, &Info::new())?;
        drop(Owned::start(noise(0, 8), |form, data| file.iwrite(form, At::Own, &*data))?);
        drop(file);
        assert_eq!(session.flush_files().unwrap_err().class(), Class::NoSpace);
        session.finalize();
        Ok(())
    });
}
