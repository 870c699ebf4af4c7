//! Making windows. Each member makes the object alone, and then one exchange tells all where every
//! part is. A contiguous shared window needs two more, as rank 0 allocates it whole.

use std::ptr;
use std::sync::Arc;

use outrigger_proto::control::{Exposure, Submission};
use outrigger_proto::shm::{Local, Lock};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{Exposed, Flavor, HINTS, Part, Target, Window};
use crate::engine::{Birth, Needs, Round, Sequence};
use crate::errhandler::Errhandler;
use crate::object::{Draft, Kind, flag};
use crate::request::{Blocking, Form, Task};
use crate::{Attributes, Class, Comm, Error, Info, Result, ensure};

const SALT: u64 = 1;

/// What a member posts.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Layout {
    bytes: u64,
    /// Offsets in its pool; the first is 0 for private memory.
    memory: u64,
    lock: u64,
    unit: u32,
    /// Whether it would have a shared window's parts side by side.
    wants_contiguous: u32,
}

#[derive(Clone, Copy)]
struct Wish {
    flavor: Flavor,
    address: usize,
    bytes: usize,
    unit: usize,
}

/// Posts `ours`, and returns each member's, in the order of their ranks.
async fn gather(round: &Round, ours: Layout, urgent: bool) -> Result<Vec<Layout>> {
    let (object, value) = (round.object(), ours.as_bytes());
    let step =
        round.step(|engine| engine.exchange(object, Sequence::Collective, value, Needs::Everyone, urgent))?;
    let mut all = vec![Layout::new_zeroed(); object.size()];
    for (value, posters) in step.posts().await? {
        let layout = Layout::read_from_bytes(&value)
            .map_err(|_| Error::new(Class::NotSame, "a rank is in another call"))?;
        posters.iter().filter_map(|proc| object.group().rank_of(proc)).for_each(|rank| all[rank] = layout);
    }
    Ok(all)
}

fn allocate(round: &Round, bytes: usize) -> Result<(u64, *mut u8)> {
    let mut engine = round.engine();
    let (offset, address) = engine.heap.allocate_zeroed(bytes)?;
    engine.hold_until_retired(round.object(), offset);
    Ok((offset, address))
}

/// Lays out this rank's part, and has it served.
fn prepare(round: &Round, wish: Wish) -> Result<(Layout, Arc<Exposed>)> {
    let (object, process) = (round.object(), round.object().home.process);
    let lock_bytes = Lock::words(process.neighbours.len()) * size_of::<u64>();
    let (lock, _) = allocate(round, lock_bytes)?;

    let wants_contiguous = wish.flavor == Flavor::Shared && !object.has(flag::NONCONTIGUOUS);
    let (memory, base) = match wish.flavor {
        Flavor::Allocate | Flavor::Shared if !wants_contiguous => allocate(round, wish.bytes)?,
        _ => {
            let base = ptr::with_exposed_provenance_mut(wish.address);
            let mut engine = round.engine();
            let offset = process.pools.offset_of(process.me(), base, wish.bytes);
            // The program may free the memory while a member that missed a revoke still writes to it.
            let allocation = offset.and_then(|offset| engine.heap.share(offset));
            allocation.into_iter().for_each(|allocation| engine.hold_until_retired(object, allocation));
            (allocation.and(offset).unwrap_or(0), base)
        }
    };
    let exposed = Arc::new(Exposed::new());
    if wish.flavor != Flavor::Dynamic && !wants_contiguous {
        exposed.set_memory(base, wish.bytes);
    }
    round.engine().expose(object.slot, exposed.clone());
    let bytes = wish.bytes as u64;
    if !object.is_near {
        let exposure =
            Exposure { id: object.id, lock, memory: (memory != 0).then(|| memory..memory + bytes) };
        round.engine().submit(&Submission::Expose(exposure), false);
    }
    Ok((
        Layout { bytes, memory, lock, unit: wish.unit as u32, wants_contiguous: wants_contiguous.into() },
        exposed,
    ))
}

async fn build(round: &Round, wish: Wish) -> Result<(Box<[Target]>, Arc<Exposed>)> {
    let (object, process) = (round.object(), round.object().home.process);
    let (ours, exposed) = prepare(round, wish)?;
    let mut all = gather(round, ours, wish.flavor == Flavor::Shared).await?;

    let is_in_block = |layout: &Layout| layout.wants_contiguous != 0;
    if all.iter().any(is_in_block) {
        let total = all
            .iter()
            .filter(|layout| is_in_block(layout))
            .fold(0u64, |sum, layout| sum.saturating_add(layout.bytes));
        let memory = if object.rank == 0 { allocate(round, total as usize)?.0 } else { 0 };
        let mut next = gather(round, Layout { memory, ..ours }, true).await?[0].memory;
        for layout in all.iter_mut().filter(|layout| is_in_block(layout)) {
            layout.memory = next;
            next += layout.bytes;
        }
    }

    let target = |(rank, layout): (usize, &Layout)| {
        let proc = object.group().proc(rank);
        let pool: Option<Local> =
            process.local(if is_in_block(layout) { object.group().proc(0) } else { proc });
        let base = match pool.filter(|_| layout.memory != 0) {
            // An empty part at the end of a chunk lies in none, and is never touched.
            Some(pool) => match process.pools.address(pool, layout.memory..layout.memory + layout.bytes) {
                Err(cause) if layout.bytes > 0 => {
                    return Err(Error::new(Class::NoMem, format!("can't map rank {rank}'s part: {cause}")));
                }
                address => address.unwrap_or(ptr::null_mut()),
            },
            None if rank == object.rank => ptr::with_exposed_provenance_mut(wish.address),
            None => ptr::null_mut(),
        };
        Ok(Target {
            part: Part { base, bytes: layout.bytes as usize, unit: layout.unit as usize },
            proc,
            memory: layout.memory,
            lock: layout.lock,
            right: Default::default(),
            last: Default::default(),
            unflushed: Default::default(),
            has_reads: Default::default(),
        })
    };
    let targets: Box<[Target]> = all.iter().enumerate().map(target).collect::<Result<_>>()?;
    if is_in_block(&ours) {
        exposed.set_memory(targets[object.rank].part.base, wish.bytes);
    }
    if all.iter().any(is_in_block) {
        // No one may send an access before every rank can serve it.
        gather(round, ours, true).await?;
    }
    Ok((targets, exposed))
}

impl Window {
    fn construct<F: Form<'static>>(
        form: F,
        comm: &Comm,
        wish: Wish,
        info: &Info,
    ) -> Result<F::Output<Window>> {
        comm.check_intra()?;
        ensure!(wish.bytes <= isize::MAX as usize, Size, "a window can't have {} bytes", wish.bytes as isize);
        ensure!((1..=u32::MAX as usize).contains(&wish.unit), Disp, "a unit of {} bytes", wish.unit as isize);
        ensure!(wish.flavor != Flavor::Shared || comm.is_near, RmaShared, "the ranks are on different nodes");
        let (draft, info) = (
            Draft {
                kind: Kind::Window,
                errhandler: Errhandler::Return,
                ..comm.draft(comm.shape.clone(), HINTS)
            },
            info.clone(),
        );
        let task = Task::new("win_create", move |round: Round| async move {
            let handle = round.engine().make_child(round.object(), Birth::Collective, SALT, draft)?;
            handle.hints.present(&handle, &info);
            let (targets, exposed) = round.build(&handle, async |round| build(round, wish).await).await?;
            Ok(Window {
                handle,
                flavor: wish.flavor,
                targets,
                exposed,
                right: Default::default(),
                locks: Default::default(),
                ticks: Default::default(),
                active: Default::default(),
                attributes: Attributes::new(),
                is_freed: false,
            })
        });
        form.once(Some(&comm.handle), task)
    }

    pub fn allocate(comm: &Comm, bytes: usize, unit: usize, info: &Info) -> Result<Window> {
        Window::iallocate(Blocking, comm, bytes, unit, info)
    }

    /// A window on new memory, which starts as zeros. Displacements count in units of `unit` bytes.
    pub fn iallocate<F: Form<'static>>(
        form: F,
        comm: &Comm,
        bytes: usize,
        unit: usize,
        info: &Info,
    ) -> Result<F::Output<Window>> {
        Window::construct(form, comm, Wish { flavor: Flavor::Allocate, address: 0, bytes, unit }, info)
    }

    /// As [`Window::iallocate`], for ranks of one node. The parts lie side by side, but for those of
    /// ranks that set `alloc_shared_noncontig`.
    pub fn iallocate_shared<F: Form<'static>>(
        form: F,
        comm: &Comm,
        bytes: usize,
        unit: usize,
        info: &Info,
    ) -> Result<F::Output<Window>> {
        Window::construct(form, comm, Wish { flavor: Flavor::Shared, address: 0, bytes, unit }, info)
    }

    /// A window on the program's memory.
    ///
    /// # Safety
    /// The memory must stay valid until the window has been freed or dropped, or its constructor has
    /// failed. Other threads may write it at any time meanwhile.
    pub unsafe fn icreate<F: Form<'static>>(
        form: F,
        comm: &Comm,
        part: Part,
        info: &Info,
    ) -> Result<F::Output<Window>> {
        let Part { base, bytes, unit } = part;
        ensure!(!base.is_null() || bytes == 0, Base, "the memory of a window of {bytes} bytes is null");
        Window::construct(
            form,
            comm,
            Wish { flavor: Flavor::Create, address: base.expose_provenance(), bytes, unit },
            info,
        )
    }

    /// A window to which memory is [attached](Window::attach) later. Displacements are addresses.
    pub fn icreate_dynamic<F: Form<'static>>(form: F, comm: &Comm, info: &Info) -> Result<F::Output<Window>> {
        Window::construct(
            form,
            comm,
            Wish { flavor: Flavor::Dynamic, address: 0, bytes: isize::MAX as usize, unit: 1 },
            info,
        )
    }
}
