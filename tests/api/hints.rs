//! Hints, and the components that subscribe to them.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use outrigger::hints::{Answer, Subscriber};
use outrigger::{ANY_TAG, Blocking, Class, Peer};

use crate::job::ranks;
use crate::support::{failure, info};

/// Brings a number within its bounds, and remembers each value that it is told is in effect.
#[derive(Clone)]
struct Bounded(RangeInclusive<u32>, Arc<Mutex<Vec<String>>>);

impl Bounded {
    fn new(bounds: RangeInclusive<u32>) -> Bounded {
        Bounded(bounds, Arc::default())
    }

    fn adopted(&self) -> Vec<String> {
        self.1.lock().unwrap().clone()
    }
}

impl Subscriber for Bounded {
    fn consider(&self, value: &str) -> Answer {
        let clamp = |number: u32| Answer::Change(number.clamp(*self.0.start(), *self.0.end()).to_string());
        value.parse().map_or(Answer::Reject, clamp)
    }

    fn adopt(&self, value: &str) {
        self.1.lock().unwrap().push(value.to_owned());
    }
}

#[test]
fn a_subscriber_judges_what_was_asked_before_it_came_and_each_later_request() {
    ranks(1).run(|world| {
        let (comm, depth) = (world.idup(Blocking, &info(&[("depth", "99")]))?, Bounded::new(1..=8));
        assert_eq!(comm.info().get("depth"), None);
        comm.subscribe("depth", "4", depth.clone())?;
        assert_eq!((comm.info().get("depth"), comm.info_requested().get("depth")), (Some("8"), Some("99")));
        for hint in [("depth", "2"), ("width", "3"), ("depth", "deep")] {
            comm.set_info(&info(&[hint]));
        }
        assert_eq!(comm.dup()?.info().get("depth"), None);
        assert_eq!(depth.adopted(), ["8", "2", "2"]);
        Ok(())
    });
}

#[test]
fn subscribers_are_told_only_a_value_that_all_accept() {
    ranks(1).run(|world| {
        let (wide, narrow) = (Bounded::new(0..=50), Bounded::new(10..=20));
        world.subscribe("depth", "15", wide.clone())?;
        world.subscribe("depth", "11", narrow.clone())?;
        world.subscribe(
            "depth",
            "12",
            |value: &str| if value == "13" { Answer::Reject } else { Answer::Accept },
        )?;
        for value in ["99", "13"] {
            world.set_info(&info(&[("depth", value)]));
        }
        assert_eq!(wide.adopted(), ["15", "15", "15", "20", "20"]);
        assert_eq!(narrow.adopted(), wide.adopted()[1..]);
        Ok(())
    });
}

#[test]
fn a_library_can_veto_one_of_the_runtimes_hints() {
    ranks(1).run(|world| {
        const KEY: &str = "mpi_assert_no_any_tag";

        world.subscribe(
            KEY,
            "false",
            |value: &str| if value == "true" { Answer::Reject } else { Answer::Accept },
        )?;
        world.set_info(&info(&[(KEY, "true")]));
        assert_eq!((world.info().get(KEY), world.try_probe(0, ANY_TAG)?), (Some("false"), None));
        Ok(())
    });
}

#[test]
fn an_assertion_in_effect_is_enforced_and_is_not_inherited() {
    ranks(1).run(|world| {
        for key in ["mpi_assert_no_any_source", "mpi_assert_no_any_tag", "mpi_assert_exact_length"] {
            world.set_info(&info(&[(key, "true")]));
        }
        assert_eq!(failure(world.try_probe(Peer::Any, 0)), Some(Class::Rank));
        assert_eq!(failure(world.try_probe(0, ANY_TAG)), Some(Class::Tag));
        assert_eq!(failure(world.sendrecv(&0u8, (0, 0), &mut 0u64, (0, 0))), Some(Class::Count));
        assert_eq!(world.dup()?.try_probe(Peer::Any, ANY_TAG)?, None);
        Ok(())
    });
}
