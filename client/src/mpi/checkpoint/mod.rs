//! Checkpoints in the memory of the job's daemons, which outlive dead ranks and nodes.
//!
//! The members of a communicator [`save`] their *parts* of a new version of a name. It takes effect whole or not at all.
//! Any rank of the job can then [`load`] any part, with no help from the others.
//!
//! ```no_run
//! use outrigger::checkpoint;
//!
//! # let world = outrigger::init()?;
//! let mut field = vec![0.0_f64; 1000];
//! if checkpoint::probe("field", world.rank())?.is_some() {
//!     checkpoint::load("field", world.rank(), &mut field)?;
//! }
//! field[0] += 1.0;
//! checkpoint::save("field", &field, &world)?;
//! # Ok::<(), outrigger::Error>(())
//! ```

mod regions;

use outrigger_proto::checkpoint::{
    CheckpointReply, CheckpointRequest, Contribution, NAME_LIMIT, PartId, RequestId, SaveId, SaveVerdict,
};

use crate::base::buffer::Buffer;
use crate::base::process::{Process, corrupt};
use crate::base::profile;
use crate::mpi::request::{Blocking, Form, Task};
use crate::progress::{Schedule, change};
use crate::runtime::Needs;
use crate::{Class, Comm, Data, Error, Peer, Result, Room, Status, ensure};

/// `MPIX_Checkpoint_save`: makes each member's `data` its part of the newest version of `name`. It is collective, on an
/// intracommunicator of this job's processes.
///
/// Once it has succeeded, each part is on two nodes, if the job has them. If it fails, the last version stays whole. It
/// gives [`Class::NoMem`] in all members if a node has no room, and reports a revoke or a death as a collective does.
#[track_caller]
pub fn save<'d>(name: &str, data: impl Into<Data<'d>>, comm: &Comm) -> Result<()> {
    isave(Blocking, name, data, comm)
}

/// `MPIX_Checkpoint_isave`: [`save`] in any form. The data is copied before the call returns, and the daemons do the rest.
#[track_caller]
pub fn isave<'d, F: Form<'static>>(
    form: F,
    name: &str,
    data: impl Into<Data<'d>>,
    comm: &Comm,
) -> Result<F::Output<()>> {
    let _call = form.timed("checkpoint::save", "checkpoint::isave");
    check_collective(name, comm)?;
    let (id, Data(data)) = (change(|engine| engine.new_checkpoint_request()), data.into());
    profile::add_bytes(|| data.bytes());
    let contribution = copy_in(id, name, &data, comm);
    join(form, "checkpoint_save", (id, contribution), name, comm)
}

/// `MPIX_Checkpoint_delete`: drops `name`, if it exists, and gives its memory back. It is collective, and `comm` need not be
/// the communicator that saved.
#[track_caller]
pub fn delete(name: &str, comm: &Comm) -> Result<()> {
    let _call = profile::call("checkpoint::delete");
    check_collective(name, comm)?;
    let id = change(|engine| engine.new_checkpoint_request());
    join(Blocking, "checkpoint_delete", (id, Ok(Contribution::Deletion)), name, comm)
}

/// `MPIX_Checkpoint_probe`: the length, in [`Status::bytes`], of the part that `rank` of the saving communicator has in the
/// newest version of `name`. `None` if there is no such part, and [`Class::ProcFailed`] if all its copies are lost.
#[track_caller]
pub fn probe(name: &str, rank: usize) -> Result<Option<Status>> {
    let _call = profile::call("checkpoint::probe");
    match find("checkpoint_probe", name, rank, 0)?.1 {
        CheckpointReply::Found { bytes, .. } => Ok(Some(status_of(rank, bytes as usize))),
        CheckpointReply::NoName | CheckpointReply::NoRank(_) => Ok(None),
        refusal => Err(explain(refusal, name, rank)),
    }
}

/// `MPIX_Checkpoint_load`: reads the part that `rank` of the saving communicator has in the newest version of `name`.
///
/// It gives [`Class::Name`] or [`Class::Rank`] if there is no such part, and [`Class::ProcFailed`] if all its copies are
/// lost; `room` is then untouched. A part that is too long fills it, and gives [`Class::Truncate`].
#[track_caller]
pub fn load<'r>(name: &str, rank: usize, room: impl Into<Room<'r>>) -> Result<Status> {
    let _call = profile::call("checkpoint::load");
    let room = room.into().0;
    let (id, reply) = find("checkpoint_load", name, rank, room.bytes())?;
    let CheckpointReply::Found { bytes, region } = reply else { return Err(explain(reply, name, rank)) };
    let status = status_of(rank, room.bytes().min(bytes as usize));
    profile::add_bytes(|| status.bytes);
    if let Some(region) = region {
        let copied = regions::read(&Process::running()?.pools, region, status.bytes, &room);
        change(|engine| engine.tell_about_checkpoint(id, CheckpointRequest::Release));
        copied?;
    }
    if status.bytes < bytes as usize {
        let mut error =
            Error::new(Class::Truncate, format!("{bytes} bytes do not fit a buffer of {}", status.bytes));
        error.set_status(status);
        return Err(error);
    }
    Ok(status)
}

fn status_of(rank: usize, bytes: usize) -> Status {
    Status { source: Peer::Rank(rank), bytes, ..Status::EMPTY }
}

fn check_name(name: &str) -> Result<()> {
    ensure!(name.len() <= NAME_LIMIT, Arg, "the name of a checkpoint has at most {NAME_LIMIT} bytes");
    Ok(())
}

fn check_collective(name: &str, comm: &Comm) -> Result<()> {
    comm.check_intra()?;
    let is_in_job = comm.session.process.is_in_job(comm.group().members());
    ensure!(is_in_job, Comm, "a checkpoint belongs to one job, and the communicator has members of another");
    check_name(name)
}

/// Copies `data` into a region of the daemon's, outside the engine's lock. The error is a fault of the communicator.
fn copy_in(id: RequestId, name: &str, data: &Buffer<'_>, comm: &Comm) -> Result<Contribution> {
    let request = CheckpointRequest::Reserve {
        name: name.into(),
        rank: comm.rank() as u32,
        bytes: data.bytes() as u64,
    };
    let reserve = Task::new("checkpoint_save", async move |schedule| {
        schedule.check(Needs::Everyone)?;
        schedule.ask_about_checkpoint(id, request)?.value().await
    });
    let pools = &comm.session.process.pools;
    Ok(match Blocking.once(Some(&comm.handle), reserve)? {
        CheckpointReply::Reserved(region) if regions::write(pools, region, data).is_ok() => {
            Contribution::Part
        }
        _ => Contribution::NoRoom,
    })
}

/// Takes this rank's place in a save or a deletion, and waits for the decision.
fn join<F: Form<'static>>(
    form: F,
    call: &'static str,
    (id, contribution): (RequestId, Result<Contribution>),
    name: &str,
    comm: &Comm,
) -> Result<F::Output<()>> {
    let save = SaveId { comm: comm.id.mix_id(comm.shape.digest()), serial: comm.next_save() };
    let (name, part, size) = (name.to_owned(), PartId { save, rank: comm.rank() as u32 }, comm.size() as u32);
    let task = Task::new(call, async move |schedule| {
        let request = CheckpointRequest::Join { name: name.clone(), part, size, contribution: contribution? };
        match await_verdict(*schedule, id, part, request).await? {
            SaveVerdict::Saved | SaveVerdict::Deleted => Ok(()),
            SaveVerdict::NoRoom => Err(Error::new(
                Class::NoMem,
                format!(
                    "a node has no room for the checkpoint {name:?}; delete another, or raise --checkpoint-memory"
                ),
            )),
            SaveVerdict::Mismatch => Err(Error::new(
                Class::NotSame,
                format!("not all members have made this call with the name {name:?}"),
            )),
            // The news of the fault comes by another way.
            SaveVerdict::Aborted => Err(schedule
                .until_woken(|engine| engine.check(schedule.object(), Needs::Everyone).err())
                .await),
        }
    });
    form.once(Some(&comm.handle), task)
}

/// A fault does not end the wait, but has the daemons decide without the other members.
async fn await_verdict(
    schedule: Schedule<'_>,
    id: RequestId,
    part: PartId,
    join: CheckpointRequest,
) -> Result<SaveVerdict> {
    let step = schedule.ask_about_checkpoint(id, join)?;
    schedule
        .until_woken(|engine| {
            if engine.ops.is_pending(step.token()) {
                engine.check(schedule.object(), Needs::Everyone).err()?;
                engine.tell_about_checkpoint(id, CheckpointRequest::Cancel(part));
            }
            Some(())
        })
        .await;
    let CheckpointReply::Decided(verdict) = step.value().await? else {
        corrupt("a save has got the wrong reply")
    };
    Ok(verdict)
}

fn find(call: &'static str, name: &str, rank: usize, room: usize) -> Result<(RequestId, CheckpointReply)> {
    Process::running()?;
    check_name(name)?;
    let (name, rank) = (name.to_owned(), rank.try_into().unwrap_or(u32::MAX));
    Blocking.once(
        None,
        Task::new(call, async move |schedule| schedule.read_checkpoint(name, rank, room as u64).await),
    )
}

fn explain(refusal: CheckpointReply, name: &str, rank: usize) -> Error {
    let (class, detail) = match refusal {
        CheckpointReply::NoName => (Class::Name, format!("the job has no checkpoint {name:?}")),
        CheckpointReply::NoRank(size) => {
            (Class::Rank, format!("the checkpoint {name:?} has {size} parts, and so none of rank {rank}"))
        }
        CheckpointReply::Lost => (
            Class::ProcFailed,
            format!("all nodes that held part {rank} of the checkpoint {name:?} have died"),
        ),
        CheckpointReply::NoRoom => {
            (Class::NoMem, format!("this node has no memory to fetch part {rank} of the checkpoint {name:?}"))
        }
        _ => corrupt("a read of a checkpoint has got the wrong reply"),
    };
    Error::new(class, detail)
}
