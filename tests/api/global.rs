//! What the process holds for language bindings: the world model, and the program's error codes.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use outrigger::errhandler::Errhandler;
use outrigger::global::{self, ThreadLevel};
use outrigger::{Class, codes, environment};

use crate::job::ranks;
use crate::support::failure;

#[test]
fn the_global_world_model_tells_its_state_and_whose_handler_is_the_default() {
    ranks(2).on_nodes(&[1]).run_bare(|| {
        assert_eq!(failure(global::finalize(|| unreachable!("nothing is running"))), Some(Class::Other));
        let mut taken = None;
        global::init(ThreadLevel::Funneled, |comms| {
            assert!(!global::is_initialized());
            taken = Some(comms);
            Ok(())
        })?;
        let comms = taken.unwrap();
        assert_eq!(global::thread_level(), ThreadLevel::Funneled);
        assert!(global::is_main_thread() && !thread::spawn(global::is_main_thread).join().unwrap());
        assert_eq!(environment::info().get("maxprocs"), Some("2"));

        assert!(matches!(comms.world.owner().errhandler(), Errhandler::Fatal));
        global::set_errhandler(comms.world.owner(), Errhandler::Return);
        assert_eq!(global::default_owner(), *comms.world.owner());
        global::set_errhandler(comms.self_comm.owner(), Errhandler::Abort);
        assert_eq!(global::default_owner(), *comms.self_comm.owner());

        assert!(!global::is_finalized());
        global::finalize(|| Ok([&comms.world, &comms.self_comm]))?;
        assert!(global::is_initialized() && global::is_finalized());
        assert!(matches!(global::default_owner().errhandler(), Errhandler::Fatal));
        Ok(())
    });
}

#[test]
fn an_added_class_follows_the_predefined_and_goes_only_after_its_codes_and_strings() {
    ranks(1).run_bare(|| {
        codes::set_last_predefined(100);
        let class = codes::add_class()?;
        let (code, of_predefined) = (codes::add_code(class)?, codes::add_code(7)?);
        assert_eq!([class, code, of_predefined, codes::last_class().load(Relaxed)], [101, 102, 103, 101]);
        assert_eq!(
            [codes::class_of(class)?, codes::class_of(code)?, codes::class_of(of_predefined)?],
            [101, 101, 7]
        );
        assert_eq!([code, 104, -1].map(|no_class| failure(codes::add_code(no_class))), [Some(Class::Arg); 3]);

        codes::set_text(code, "diverged")?;
        assert_eq!(codes::text(code)?, "diverged");
        let too_early = [codes::remove_class(class), codes::remove_code(code), codes::remove_code(class)];
        assert_eq!(too_early.map(failure), [Some(Class::Arg); 3]);
        codes::set_text(code, "").and(codes::remove_code(code)).and(codes::remove_class(class))?;
        assert_eq!((failure(codes::text(code)), codes::last_class().load(Relaxed)), (Some(Class::Arg), 100));
        Ok(())
    });
}
