//! Making, changing and freeing objects. A constructor's sample includes the object's first use and its
//! free, so work that is put off is still paid for.

use std::sync::atomic::AtomicUsize;

use outrigger::comm::{Edge, SplitType};
use outrigger::errhandler::Errhandler;
use outrigger::request::Started;
use outrigger::topology::Edges;
use outrigger::{Comm, Immediate, Info, Op, Result, Session, Window};

use super::Axis::{Counts, Forms};
use super::window::Exposure;
use super::{Axis, Body, Case, Point, Samples, case, file};
use crate::payload::expect;
use crate::sampler::{Outcome, Sampler, Stop};

const FORMS: &[Axis] = &[Forms];
const WINDOW_BYTES: usize = 64 << 10;
const TAG: &str = "outrigger-bench";

pub const CASES: &[Case] = &[
    Case { name: "launch", about: "A job that starts and ends", axes: &[], body: Body::Launch },
    case(
        "session",
        &[],
        "Open a session, make a communicator in it, allreduce, and close both",
        |sampler, _| {
            repeat(sampler, |world, _| {
                let session = Session::new(&Info::new())?;
                use_and_free(of_session(&session)?, world.size())?;
                session.finalize();
                Ok(())
            })
        },
    ),
    case("dup-unused", FORMS, "Duplicate a communicator and free it", |sampler, point| {
        repeat(sampler, |world, _| Ok(finish(world.idup(point.form, &Info::new()))?.free()?))
    }),
    case("dup", FORMS, "Duplicate a communicator, allreduce on it and free it", |sampler, point| {
        comms(sampler, |world| finish(world.idup(point.form, &Info::new())).map(Some))
    }),
    case(
        "dup-many",
        &[Counts(1000)],
        "Each of so many duplicates that are pending at once, with an allreduce and a free",
        |sampler, point| {
            pending(sampler, point, |world| {
                Ok(world.idup(Immediate, &Info::new())?.then(|comm| comm.map(Some)))
            })
        },
    ),
    case("split", FORMS, "Split, allreduce and free", |sampler, point| {
        comms(sampler, |world| finish(world.isplit(point.form, Some(0), -(world.rank() as i32))))
    }),
    case(
        "split-many",
        &[Counts(1000)],
        "Each of so many splits that are pending at once, with an allreduce and a free",
        |sampler, point| pending(sampler, point, |world| world.isplit(Immediate, Some(0), 0)),
    ),
    case("split-type", FORMS, "Split by node, allreduce and free", |sampler, point| {
        repeat(sampler, |world, _| {
            let node =
                member(finish(world.isplit_type(point.form, Some(SplitType::Shared), 0, &Info::new()))?)?;
            let size = node.size();
            use_and_free(node, size)
        })
    }),
    case("create", FORMS, "Create from a group, allreduce and free", |sampler, point| {
        comms(sampler, |world| finish(world.icreate(point.form, world.group())))
    }),
    case("create-group", FORMS, "Create among a group alone, allreduce and free", |sampler, point| {
        comms(sampler, |world| finish(world.icreate_group(point.form, world.group(), 0)))
    }),
    case("from-group", FORMS, "Create with no parent, allreduce and free", |sampler, point| {
        let session = Session::new(&Info::new())?;
        let group = session.group("mpi://WORLD")?;
        comms(sampler, |_| {
            finish(Comm::ifrom_group(point.form, &group, TAG, &Info::new(), Errhandler::Return))
        })
    }),
    case("cart", FORMS, "Create a Cartesian ring, allreduce and free", |sampler, point| {
        comms(sampler, |world| finish(world.icart_create(point.form, &[world.size()], &[true])))
    }),
    case("cart-sub", FORMS, "Take a row of a grid, allreduce and free", |sampler, point| {
        let grid = member(sampler.world.cart_create(&[sampler.world.size(), 1], &[true, false])?)?;
        comms(sampler, |_| finish(grid.icart_sub(point.form, &[true, false])).map(Some))
    }),
    case("graph", FORMS, "Create a ring as a graph, allreduce and free", |sampler, point| {
        let index = Vec::from_iter(1..=sampler.world.size());
        let edges = Vec::from_iter(index.iter().map(|next| next % index.len()));
        comms(sampler, |world| finish(world.igraph_create(point.form, &index, &edges)))
    }),
    case(
        "dist-graph",
        FORMS,
        "Create a ring as a distributed graph, allreduce and free",
        |sampler, point| {
            comms(sampler, |world| {
                let edge = Edge { source: world.rank(), destination: ahead(world, 1), weight: 1 };
                finish(world.idist_graph_create(point.form, vec![edge], false, &Info::new())).map(Some)
            })
        },
    ),
    case(
        "dist-graph-adjacent",
        FORMS,
        "Create a ring from each rank's neighbours, allreduce and free",
        |sampler, point| {
            comms(sampler, |world| {
                let [from, to] = [world.size() - 1, 1]
                    .map(|distance| Edges { ranks: vec![ahead(world, distance)], weights: None });
                finish(world.idist_graph_create_adjacent(point.form, from, to, &Info::new())).map(Some)
            })
        },
    ),
    case(
        "intercomm",
        FORMS,
        "Join the even and the odd ranks through a bridge, allreduce and free",
        |sampler, point| {
            let side = side(sampler.world)?;
            repeat(sampler, |world, _| {
                let both = finish(side.iintercomm(point.form, 0, Some((world, 1 - world.rank() % 2)), 0))?;
                use_and_free(both, world.size() - side.size())
            })
        },
    ),
    case(
        "intercomm-from-groups",
        FORMS,
        "Join the even and the odd ranks as groups, allreduce and free",
        |sampler, point| {
            let session = Session::new(&Info::new())?;
            let all = session.group("mpi://WORLD")?;
            let ours = all.incl(&Vec::from_iter((sampler.world.rank() % 2..all.size()).step_by(2)))?;
            let theirs = all.difference(&ours)?;
            repeat(sampler, |_, _| {
                let both = Comm::iintercomm_from_groups(
                    point.form,
                    (&ours, 0),
                    Some((&theirs, 0)),
                    TAG,
                    &Info::new(),
                    Errhandler::Return,
                );
                use_and_free(finish(both)?, theirs.size())
            })
        },
    ),
    case("merge", FORMS, "Merge an intercommunicator, allreduce and free", |sampler, point| {
        let world = sampler.world;
        let both = side(world)?.intercomm(0, Some((world, 1 - world.rank() % 2)), 0)?;
        comms(sampler, |_| finish(both.imerge(point.form, world.rank() % 2 == 1)).map(Some))
    }),
    case(
        "disconnect",
        FORMS,
        "Duplicate a communicator, and wait until all have freed it",
        |sampler, point| repeat(sampler, |world, _| finish(world.dup()?.ifree(point.form))),
    ),
    case("set-info", FORMS, "Change a hint of a communicator, and read it", |sampler, point| {
        let comm = sampler.world.dup()?;
        hinting(sampler, "mpi_assert_no_any_tag", |info| {
            finish(comm.iset_info(point.form, info)).map(|()| comm.info())
        })
    }),
    case(
        "win-allocate",
        FORMS,
        "Allocate a window of 64 KiB, put between fences, and free",
        |sampler, point| windows(sampler, point, false),
    ),
    case(
        "win-create",
        FORMS,
        "Create a window on 64 KiB of private memory, put between fences, and free",
        |sampler, point| windows(sampler, point, true),
    ),
    case(
        "win-shared",
        FORMS,
        "Allocate a shared window on each node, put between fences, and free",
        |sampler, point| {
            let node = member(sampler.world.split_type(Some(SplitType::Shared), 0, &Info::new())?)?;
            repeat(sampler, |_, serial| {
                let window =
                    finish(Window::iallocate_shared(point.form, &node, WINDOW_BYTES, 1, &Info::new()))?;
                use_window(&window, serial, [0, 0])?;
                finish(window.ifree(point.form))
            })
        },
    ),
    case(
        "win-dynamic",
        FORMS,
        "Create a dynamic window, attach, put between fences, and free",
        dynamic_windows,
    ),
    case("win-set-info", FORMS, "Change a hint of a window, and read it", |sampler, point| {
        let window = Window::allocate(sampler.world, 8, 1, &Info::new())?;
        hinting(sampler, "no_locks", |info| {
            finish(window.iset_info(point.form, info)).map(|()| window.info())
        })
    }),
    case("file-open", FORMS, "Create a file and close it; then rank 0 deletes it", file::open),
    case("file-resize", FORMS, "Preallocate 8 KiB of a file, and cut it to 4 KiB", file::resize),
    case("file-view", FORMS, "Set a file's hints and its view", file::view),
];

/// Waits for a call, if its form has not.
pub fn finish<T: Send + 'static>(started: Result<Started<T>>) -> Outcome<T> {
    match started? {
        Started::Done(value) => Ok(value),
        Started::Pending(request) => Ok(request.wait()?),
        Started::Inactive(_) => unreachable!("no case is persistent"),
    }
}

pub fn member(comm: Option<Comm>) -> Outcome<Comm> {
    comm.ok_or_else(|| Stop::Fail("wrong result: this rank is no member of the new communicator".into()))
}

pub fn of_session(session: &Session) -> Outcome<Comm> {
    member(Comm::from_group(&session.group("mpi://WORLD")?, TAG, &Info::new())?)
}

pub fn count_members(comm: &Comm, members: usize) -> Outcome {
    let mut sum = 0;
    comm.allreduce(&1, &mut sum, &Op::SUM)?;
    expect("the number of members", sum, members as i32)
}

pub fn use_and_free(comm: Comm, members: usize) -> Outcome {
    count_members(&comm, members)?;
    Ok(comm.free()?)
}

fn ahead(comm: &Comm, distance: usize) -> usize {
    (comm.rank() + distance) % comm.size()
}

/// The even ranks, or the odd.
fn side(world: &Comm) -> Outcome<Comm> {
    member(world.split(Some(world.rank() as u32 % 2), 0)?)
}

/// Times all of `step`, which is told its serial number.
pub fn repeat(sampler: &mut Sampler, mut step: impl FnMut(&Comm, usize) -> Outcome) -> Samples {
    let world = sampler.world;
    sampler.measure(1, |watch| {
        let serial = watch.turn.serial;
        watch.time(|| step(world, serial))
    })
}

/// `make` gives a communicator of all ranks.
pub fn comms(sampler: &mut Sampler, make: impl Fn(&Comm) -> Outcome<Option<Comm>>) -> Samples {
    repeat(sampler, |world, _| use_and_free(member(make(world)?)?, world.size()))
}

fn pending(
    sampler: &mut Sampler,
    point: &Point,
    start: fn(&Comm) -> Result<outrigger::Request<'static, Option<Comm>>>,
) -> Samples {
    let world = sampler.world;
    sampler.measure(point.count, |watch| {
        watch.time(|| {
            let mut requests = (0..point.count).map(|_| start(world)).collect::<Result<Vec<_>>>()?;
            outrigger::wait_all(&mut requests)
                .into_iter()
                .try_for_each(|comm| use_and_free(member(comm?)?, world.size()))
        })
    })
}

/// `change` sets a hint, and returns those in effect.
fn hinting(sampler: &mut Sampler, key: &str, change: impl Fn(&Info) -> Outcome<Info>) -> Samples {
    let mut infos = [Info::new(), Info::new()];
    infos[0].set(key, "false")?;
    infos[1].set(key, "true")?;
    repeat(sampler, |_, serial| expect(key, change(&infos[serial % 2])?.get(key), infos[serial % 2].get(key)))
}

/// Each rank puts a word into the next. The displacements are those of this rank's word and of that one's.
pub fn use_window(window: &Window, serial: usize, [ours, theirs]: [usize; 2]) -> Outcome {
    let mut word = 0;
    window.fence(false)?;
    window.put(&serial, ((window.rank() + 1) % window.size(), theirs))?;
    window.fence(false)?;
    window.get(&mut word, (window.rank(), ours))?;
    expect("the window's word", word, serial)
}

fn windows(sampler: &mut Sampler, point: &Point, is_private: bool) -> Samples {
    let mut memory = vec![0; if is_private { WINDOW_BYTES / 8 } else { 0 }];
    repeat(sampler, |world, serial| {
        let window =
            Exposure::on(world, point.form, WINDOW_BYTES, is_private.then(|| std::mem::take(&mut memory)))?;
        use_window(&window, serial, [0, 0])?;
        memory = window.free(point.form)?;
        Ok(())
    })
}

fn dynamic_windows(sampler: &mut Sampler, point: &Point) -> Samples {
    static WORD: AtomicUsize = AtomicUsize::new(0);

    let (world, ours, mut theirs) = (sampler.world, WORD.as_ptr().expose_provenance(), 0usize);
    world.sendrecv(&ours, (ahead(world, world.size() - 1), 0), &mut theirs, (ahead(world, 1), 0))?;
    repeat(sampler, |_, serial| {
        let window = finish(Window::icreate_dynamic(point.form, world, &Info::new()))?;
        // SAFETY: the word lives for ever, and only the window touches it.
        unsafe { window.attach(WORD.as_ptr().cast(), size_of_val(&WORD)) }?;
        use_window(&window, serial, [ours, theirs])?;
        finish(window.ifree(point.form))
    })
}
