//! Making windows. Each member makes the object alone, and then one exchange tells all where every
//! part is. Across nodes a member posts only what is the same for equal parts, so that the posts combine, and leaves the rest
//! in a note for its neighbours. A contiguous shared window needs two more, as rank 0 allocates it whole.

use std::sync::Arc;
use std::{io, ptr};

use outrigger_proto::control::{Exposure, Submission};
use outrigger_proto::shm::{LocalRank, Lock, Pools, View};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::memory::alignment;
use super::targets::{RemotePart, RemoteParts};
use super::{ALLOCATING_HINTS, Flavor, HINTS, Part, Target, Targets, Window};
use crate::base::errhandler::Errhandler;
use crate::base::object::{ObjectKind, ObjectSpec, flag};
use crate::base::process::Process;
use crate::mpi::request::{Blocking, Form, Task};
use crate::progress::Schedule;
use crate::protocol::exchange::Sequence;
use crate::protocol::lifecycle::Origin;
use crate::protocol::one_sided::Exposed;
use crate::runtime::Needs;
use crate::{Attributes, Class, Comm, Error, Info, Result, ensure};

const SALT: u64 = 1;

/// What a member posts.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PartLayout {
    bytes: u64,
    /// Offsets in its pool; the first is 0 if others are not to map its part.
    memory: u64,
    lock: u64,
    unit: u32,
    /// Whether it asks for its part of a shared window to lie beside the others.
    wants_contiguous: u16,
    /// The logarithm of the alignment that it asks for.
    align: u16,
}

impl PartLayout {
    fn is_in_block(&self) -> bool {
        self.wants_contiguous != 0
    }

    fn read(value: &[u8]) -> Result<PartLayout> {
        PartLayout::read_from_bytes(value)
            .map_err(|_| Error::new(Class::NotSame, "a rank is in another call"))
    }

    /// What other nodes need. Of the offset that is whether there is one, and how far into a cache line it is.
    fn for_other_nodes(&self) -> PartLayout {
        let memory = if self.memory == 0 { 0 } else { 64 + self.memory % 64 };
        PartLayout { bytes: self.bytes, unit: self.unit, memory, ..PartLayout::new_zeroed() }
    }
}

#[derive(Clone, Copy)]
struct PartSpec {
    flavor: Flavor,
    address: usize,
    bytes: usize,
    unit: usize,
}

/// Memory as this process reaches it.
#[derive(Clone)]
struct Mapped {
    base: *mut u8,
    view: Option<Arc<View>>,
}

/// For a window on one node: posts `ours`, and returns each member's, in the order of their ranks.
async fn gather(schedule: Schedule<'_>, ours: PartLayout, urgent: bool) -> Result<Vec<PartLayout>> {
    let exchange = if urgent { Schedule::exchange_urgently } else { Schedule::exchange };
    let posts = exchange(schedule, Sequence::Collective, ours.as_bytes(), Needs::Everyone).await?;
    posts.iter().map(|(value, _)| PartLayout::read(value)).collect()
}

/// For a window on several nodes: returns the ranks of this node's members in order, their layouts, and all parts.
async fn gather_across_nodes(
    schedule: Schedule<'_>,
    ours: PartLayout,
) -> Result<(Vec<usize>, Vec<PartLayout>, RemoteParts)> {
    let (object, process) = (schedule.object(), schedule.object().session.process);
    schedule.engine().leave_note(object, ours.as_bytes())?;
    let posts = schedule.exchange(Sequence::Collective, ours.for_other_nodes().as_bytes(), Needs::Everyone);
    let parts = posts.await?.into_iter().map(|(value, owners)| {
        let PartLayout { bytes, unit, memory, .. } = PartLayout::read(&value)?;
        Ok((RemotePart { bytes: bytes as usize, unit: unit as usize, memory }, owners))
    });
    let parts = RemoteParts::new(parts.collect::<Result<_>>()?);
    let neighbours = process.neighbours.among(object.group().members());
    let mut ranks: Vec<_> = neighbours.filter_map(|proc| object.group().rank_of(proc)).collect();
    ranks.sort_unstable();
    let engine = schedule.engine();
    let note = |rank| engine.read_note(object, object.group().proc(rank)).unwrap_or_default();
    let layouts = ranks.iter().map(|&rank| PartLayout::read(&note(rank))).collect::<Result<_>>()?;
    Ok((ranks, layouts, parts))
}

fn allocate(schedule: Schedule<'_>, bytes: usize, align: usize) -> Result<(u64, *mut u8)> {
    let mut engine = schedule.engine();
    let (offset, address) = engine.heap.allocate_window(bytes, align)?;
    engine.hold_until_retired(schedule.object(), offset);
    Ok((offset, address))
}

/// The offset of the program's memory, if others can map it.
fn publish_memory(schedule: Schedule<'_>, base: *mut u8, bytes: usize) -> Option<u64> {
    let mut engine = schedule.engine();
    let (offset, allocation) = engine.heap.locate(base, bytes)?;
    engine.heap.publish(offset).then(|| {
        // The program may free the memory while a member that missed a revoke still writes to it.
        engine.heap.share(allocation.start);
        engine.hold_until_retired(schedule.object(), allocation.start);
        offset
    })
}

/// Lays out this rank's part, and has it served. Returns its address too, unless it is to lie in a block.
fn prepare(
    schedule: Schedule<'_>,
    wanted: PartSpec,
    align: usize,
) -> Result<(PartLayout, usize, Arc<Exposed>)> {
    let (object, process) = (schedule.object(), schedule.object().session.process);
    // The word after the lock is for the address of a private part.
    let lock_bytes = (Lock::words(process.neighbours.seats()) + 1) * size_of::<u64>();
    let (lock, words) = schedule.engine().heap.allocate(lock_bytes)?;
    schedule.engine().hold_until_retired(object, lock);
    // SAFETY: the allocation is that long, and no one else knows of it yet.
    unsafe { words.write_bytes(0, lock_bytes) };

    let wants_contiguous = wanted.flavor == Flavor::Shared && !object.has(flag::NONCONTIGUOUS);
    let given = ptr::with_exposed_provenance_mut(wanted.address);
    let (memory, base) = match wanted.flavor {
        Flavor::Create => (publish_memory(schedule, given, wanted.bytes).unwrap_or(0), given),
        Flavor::Allocate => {
            let (offset, base) = allocate(schedule, wanted.bytes, align)?;
            (if schedule.engine().heap.publish(offset) { offset } else { 0 }, base)
        }
        Flavor::Shared if !wants_contiguous => allocate(schedule, wanted.bytes, align)?,
        Flavor::Shared | Flavor::Dynamic => (0, given),
    };
    let exposed = Arc::new(Exposed::new(memory != 0 || wanted.flavor == Flavor::Shared));
    if memory == 0 && matches!(wanted.flavor, Flavor::Create | Flavor::Allocate) {
        exposed.publish_address(super::direct::address_word(process, process.me(), lock), base);
    }
    if wanted.flavor != Flavor::Dynamic && !wants_contiguous {
        exposed.set_memory(base, wanted.bytes, None);
    }
    schedule.engine().expose(object, exposed.clone());
    let bytes = wanted.bytes as u64;
    if !object.is_local {
        let exposure =
            Exposure { id: object.id, lock, memory: (memory != 0).then(|| memory..memory + bytes) };
        schedule.engine().daemon.submit(&Submission::Expose(exposure), false);
    }
    let (unit, wants_contiguous, align) = (wanted.unit as u32, wants_contiguous.into(), align.ilog2() as u16);
    Ok((PartLayout { bytes, memory, lock, unit, wants_contiguous, align }, base.expose_provenance(), exposed))
}

/// Maps what a neighbour has allocated. That of a shared window is aligned here too, and outlasts its owner.
fn map(process: &Process, owner: LocalRank, layout: &PartLayout, flavor: Flavor) -> io::Result<Mapped> {
    let bytes = layout.memory..layout.memory.saturating_add(layout.bytes);
    if Pools::is_in_chunk(bytes.start) {
        return Ok(Mapped { base: process.pools.address(owner, bytes)?, view: None });
    }
    let mut view = process.pools.view(owner, bytes, Some(process.me()))?;
    if flavor == Flavor::Shared {
        view = view.aligned(1 << layout.align)?;
        view.lend();
    }
    Ok(Mapped { base: view.address(), view: Some(Arc::new(view)) })
}

fn unmapped(rank: usize, cause: io::Error) -> Error {
    let class = if cause.kind() == io::ErrorKind::NotFound { Class::ProcFailed } else { Class::NoMem };
    Error::new(class, format!("can't map rank {rank}'s memory: {cause}"))
}

/// Has rank 0 allocate the parts that lie side by side. Returns the offset of the first, and the block.
async fn build_block(schedule: Schedule<'_>, all: &[PartLayout]) -> Result<(u64, Mapped)> {
    let (object, process) = (schedule.object(), schedule.object().session.process);
    let parts = all.iter().filter(|layout| layout.is_in_block());
    let bytes = parts.clone().fold(0u64, |sum, layout| sum.saturating_add(layout.bytes));
    let mut block =
        PartLayout { bytes, align: parts.map(|layout| layout.align).max().unwrap_or(0), ..all[0] };
    if object.rank == 0 {
        let (memory, base) = allocate(schedule, bytes as usize, 1 << block.align)?;
        let address = base.expose_provenance();
        gather(schedule, PartLayout { memory, ..block }, true).await?;
        return Ok((memory, Mapped { base: ptr::with_exposed_provenance_mut(address), view: None }));
    }
    block.memory = gather(schedule, block, true).await?[0].memory;
    let owner = process.local(object.group().proc(0)).expect("a shared window is on one node");
    Ok((block.memory, map(process, owner, &block, Flavor::Shared).map_err(|cause| unmapped(0, cause))?))
}

async fn build(schedule: Schedule<'_>, wanted: PartSpec, align: usize) -> Result<(Targets, Arc<Exposed>)> {
    let (object, process) = (schedule.object(), schedule.object().session.process);
    let (ours, address, exposed) = prepare(schedule, wanted, align)?;
    // No access may reach the daemon before it can know of the window.
    schedule.until(|engine| engine.daemon.is_flushed().then_some(())).await;
    // Both have the members on this node. If that is all of them, their ranks are not listed.
    let (ranks, all, remote_parts) = match object.is_local {
        true => (
            Vec::new(),
            gather(schedule, ours, wanted.flavor == Flavor::Shared).await?,
            RemoteParts::default(),
        ),
        false => Box::pin(gather_across_nodes(schedule, ours)).await?,
    };
    let has_block = all.iter().any(PartLayout::is_in_block);
    let mut block = if has_block { Some(build_block(schedule, &all).await?) } else { None };

    let target = |(index, layout): (usize, &PartLayout)| {
        let rank = ranks.get(index).copied().unwrap_or(index);
        let (proc, bytes) = (object.group().proc(rank), layout.bytes as usize);
        let pool = process.local(proc).expect("the member is on this node");
        let unmapped_part = Mapped { base: ptr::null_mut(), view: None };
        // It stays mapped, so taking the lock can't fail for that.
        process.pools.words(pool, layout.lock, 1).map_err(|cause| unmapped(rank, cause))?;
        let (memory, Mapped { base, view }) = match block.as_mut() {
            Some((offset, rest)) if layout.is_in_block() => {
                let part = (*offset, rest.clone());
                (*offset, rest.base) = (*offset + layout.bytes, rest.base.wrapping_add(bytes));
                part
            }
            _ if rank == object.rank => {
                (layout.memory, Mapped { base: ptr::with_exposed_provenance_mut(address), view: None })
            }
            _ if layout.memory != 0 => match map(process, pool, layout, wanted.flavor) {
                Ok(mapped) => (layout.memory, mapped),
                Err(cause) if wanted.flavor == Flavor::Shared => return Err(unmapped(rank, cause)),
                // That rank serves this one's accesses.
                Err(_) => (0, unmapped_part),
            },
            _ => (layout.memory, unmapped_part),
        };
        let part = Part { base, bytes, unit: layout.unit as usize };
        Ok(Target { lock: layout.lock, view, ..Target::new(rank, proc, part, memory) })
    };
    let mut local = Vec::with_capacity(all.len());
    all.iter().enumerate().map(target).try_for_each(|target| target.map(|target| local.push(target)))?;
    if ours.is_in_block() {
        let own = &local[object.rank];
        exposed.set_memory(own.part.base, wanted.bytes, own.view.clone());
    }
    if has_block {
        // No one may send an access before every rank can serve it.
        gather(schedule, ours, true).await?;
    }
    Ok((Targets::new(local.into(), remote_parts), exposed))
}

impl Window {
    fn construct<F: Form<'static>>(
        form: F,
        comm: &Comm,
        wanted: PartSpec,
        info: &Info,
    ) -> Result<F::Output<Window>> {
        comm.check_intra()?;
        ensure!(
            wanted.bytes <= isize::MAX as usize,
            Size,
            "a window can't have {} bytes",
            wanted.bytes as isize
        );
        ensure!(
            (1..=u32::MAX as usize).contains(&wanted.unit),
            Disp,
            "a unit of {} bytes",
            wanted.unit as isize
        );
        ensure!(
            wanted.flavor != Flavor::Shared || comm.is_local,
            RmaShared,
            "the ranks are on different nodes"
        );
        let hints =
            if matches!(wanted.flavor, Flavor::Allocate | Flavor::Shared) { ALLOCATING_HINTS } else { HINTS };
        let (spec, info) = (
            ObjectSpec {
                kind: ObjectKind::Window,
                errhandler: Errhandler::Return,
                ..comm.child_spec(comm.shape.clone(), hints)
            },
            info.clone(),
        );
        let task = Task::new("win_create", async move |schedule| {
            let handle = schedule.engine().make_child(schedule.object(), Origin::Collective, SALT, spec)?;
            handle.hints.request_at_creation(&handle, &info);
            let built = schedule
                .build(&handle, async |schedule| build(schedule, wanted, alignment(&info)).await)
                .await;
            if built.is_err() {
                // Another member may have made the window, and begun to access it.
                schedule.engine().close_window(&handle);
                let long = schedule.engine().abort_long_accesses(&handle);
                schedule
                    .until(|engine| long.iter().all(|&token| !engine.ops.is_pending(token)).then_some(()))
                    .await;
            }
            let (targets, exposed) = built?;
            Ok(Window {
                handle,
                flavor: wanted.flavor,
                targets,
                exposed,
                epoch: Default::default(),
                locks: Default::default(),
                remote_epoch: Default::default(),
                has_unlocked_accesses: Default::default(),
                ticks: Default::default(),
                active: Default::default(),
                long: Default::default(),
                attributes: Attributes::new(),
                is_freed: false,
            })
        });
        form.once(Some(&comm.handle), task)
    }

    /// `MPI_Win_allocate`: a window on new memory, which starts as zeros. It is collective. Each rank gives the
    /// size of its own part, and the bytes in one `unit` of displacement there.
    #[track_caller]
    pub fn allocate(comm: &Comm, bytes: usize, unit: usize, info: &Info) -> Result<Window> {
        Window::iallocate(Blocking, comm, bytes, unit, info)
    }

    /// `MPIX_Win_iallocate`: [`Window::allocate`] in any form.
    #[track_caller]
    pub fn iallocate<F: Form<'static>>(
        form: F,
        comm: &Comm,
        bytes: usize,
        unit: usize,
        info: &Info,
    ) -> Result<F::Output<Window>> {
        let _call = form.timed("Window::allocate", "Window::iallocate");
        Window::construct(form, comm, PartSpec { flavor: Flavor::Allocate, address: 0, bytes, unit }, info)
    }

    /// `MPI_Win_allocate_shared`: as [`Window::iallocate`], for ranks of one node. The parts lie side by side, but
    /// for those of ranks that set `alloc_shared_noncontig`.
    #[track_caller]
    pub fn iallocate_shared<F: Form<'static>>(
        form: F,
        comm: &Comm,
        bytes: usize,
        unit: usize,
        info: &Info,
    ) -> Result<F::Output<Window>> {
        let _call = form.timed("Window::allocate_shared", "Window::iallocate_shared");
        Window::construct(form, comm, PartSpec { flavor: Flavor::Shared, address: 0, bytes, unit }, info)
    }

    /// `MPI_Win_create`: a window on the program's memory.
    ///
    /// # Safety
    /// The memory must be initialized, and stay valid until the window has been freed or dropped, or its
    /// constructor has failed. Other threads may read and write it at any time meanwhile.
    #[track_caller]
    pub unsafe fn icreate<F: Form<'static>>(
        form: F,
        comm: &Comm,
        part: Part,
        info: &Info,
    ) -> Result<F::Output<Window>> {
        let _call = form.timed("Window::create", "Window::icreate");
        let Part { base, bytes, unit } = part;
        ensure!(!base.is_null() || bytes == 0, Base, "the memory of a window of {bytes} bytes is null");
        Window::construct(
            form,
            comm,
            PartSpec { flavor: Flavor::Create, address: base.expose_provenance(), bytes, unit },
            info,
        )
    }

    /// `MPI_Win_create_dynamic`: a window to which memory is [attached](Window::attach) later. Displacements are
    /// addresses.
    #[track_caller]
    pub fn icreate_dynamic<F: Form<'static>>(form: F, comm: &Comm, info: &Info) -> Result<F::Output<Window>> {
        let _call = form.timed("Window::create_dynamic", "Window::icreate_dynamic");
        Window::construct(
            form,
            comm,
            PartSpec { flavor: Flavor::Dynamic, address: 0, bytes: isize::MAX as usize, unit: 1 },
            info,
        )
    }
}
