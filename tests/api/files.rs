//! What only Rust can do with a file. The C cases cover the rest.

use futures_executor::block_on;
use futures_util::join;
use outrigger::file::{At, Conversion, Custom, File, Mode, Representation};
use outrigger::hints::Answer;
use outrigger::{Class, Comm, Immediate, Info, Owned, Plain, Session};

use crate::job::{folder, ranks};
use crate::support::{LARGE, failure, info, noise};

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

#[test]
fn a_file_has_one_split_collective_at_a_time_and_its_close_reports_one_that_has_not_ended() {
    ranks(2).run(|world| {
        let path = folder().join("data");
        let file = File::open(world, &path, Mode::CREATE | Mode::RDWR, &Info::new())?;
        assert_eq!(failure(file.take_split()), Some(Class::Io));
        file.begin_write_all(At::Shared, [b"ab", b"cd"][world.rank()])?;
        assert_eq!(failure(file.begin_write_all(At::Shared, b"no")), Some(Class::Io));
        assert_eq!(file.take_split()?.wait()?.bytes, 2);
        file.begin_read_all(1, vec![0u8; 8].leak())?;
        assert_eq!(file.take_split()?.wait()?.bytes, 3);
        file.close()?;
        assert_eq!(std::fs::read(path)?, b"abcd");

        let full = File::open(world, "/dev/full", Mode::WRONLY, &Info::new())?;
        full.begin_write_all(0, b"lost")?;
        assert_eq!(failure(full.close()), Some(Class::NoSpace));
        Ok(())
    });
}

#[test]
fn a_registered_representation_is_found_by_its_name_which_no_other_may_take() {
    ranks(1).run(|world| {
        let zeros: fn() -> Conversion = || {
            Box::new(|batch| {
                batch.stored.fill(b'0');
                Ok(())
            })
        };
        let register = |name| Representation::register(Custom::new(name, |_| Ok(3), None, Some(zeros())));
        assert_eq!(failure("zeros".parse::<Representation>()), Some(Class::UnsupportedDatarep));
        assert_eq!(register("zeros")?, "zeros".parse()?);
        assert_eq!(["zeros", "NATIVE"].map(|taken| failure(register(taken))), [Some(Class::DupDatarep); 2]);

        let path = folder().join("data");
        let file = File::open(world, &path, Mode::CREATE | Mode::WRONLY, &Info::new())?;
        file.set_view(Some(0), u8::datatype(), u8::datatype(), "zeros".parse()?)?;
        file.write(0, &[1u8, 2])?;
        file.close()?;
        assert_eq!(std::fs::read(path)?, b"000000");
        Ok(())
    });
}

#[test]
fn a_failed_nonblocking_open_or_delete_is_for_the_handler_of_the_null_file() {
    ranks(1).run(|world| {
        let path = folder().join("missing");
        let opened = File::iopen(Immediate, world, &path, Mode::RDONLY, &Info::new())?.wait().map(drop);
        for error in [opened, File::idelete(Immediate, &path)?.wait()].map(Result::unwrap_err) {
            assert_eq!((error.class(), error.owner()), (Class::NoSuchFile, Some(File::default_owner())));
        }
        Ok(())
    });
}
