//! Schedules: operations of many steps, such as collectives and constructors, each written once as a future.
//!
//! A schedule is a scope, as that of scoped threads is. `'s` lasts until all of its steps have ended, however the
//! future ends, so a step may be given any buffer that lives for `'s`: the caller's, or the schedule's scratch.

use std::cell::{Cell, RefMut};
use std::future::poll_fn;
use std::marker::PhantomData;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use outrigger_proto::control::Posts;

use super::frame::Frame;
use super::{Driver, Needs, Outcome, Token};
use crate::base::buffer::{Buffer, Footprint, Scratch};
use crate::base::object::Object;
use crate::{Datatype, Result, Status};

thread_local! {
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is running the program's code for an operation.
pub(super) fn is_in_callback() -> bool {
    IS_IN_CALLBACK.get()
}

/// What the future of an operation works with. It can't leave that future or its thread.
pub(crate) struct ScheduleOf<'s, E: Driver> {
    pub(super) frame: &'s Frame<E>,
    object: Option<&'s Object>,
    /// While the object is being built, its parent, whose revoke ends every step.
    parent: Option<&'s Object>,
    invariant: PhantomData<&'s mut &'s ()>,
}

impl<E: Driver> Clone for ScheduleOf<'_, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E: Driver> Copy for ScheduleOf<'_, E> {}

/// A schedule as its future is first given it. The type shows that all which lives for `'a` outlives the schedule.
pub(crate) struct StartOf<'s, 'a: 's, E: Driver>(ScheduleOf<'s, E>, PhantomData<&'a mut &'a ()>);

impl<'s, E: Driver> StartOf<'s, '_, E> {
    #[inline(always)]
    pub(super) fn new(frame: &'s Frame<E>, object: Option<&'s Object>) -> Self {
        StartOf(ScheduleOf { frame, object, parent: None, invariant: PhantomData }, PhantomData)
    }
}

impl<'s, E: Driver> Deref for StartOf<'s, '_, E> {
    type Target = ScheduleOf<'s, E>;

    #[inline(always)]
    fn deref(&self) -> &ScheduleOf<'s, E> {
        &self.0
    }
}

impl<'s, E: Driver> ScheduleOf<'s, E> {
    /// The object that the operation is on.
    #[inline(always)]
    pub fn object(self) -> &'s Object {
        self.object.expect("the operation is on an object")
    }

    /// Whether a thread of the program is waiting for just this.
    #[inline(always)]
    pub fn is_blocking(self) -> bool {
        self.frame.is_blocking
    }

    /// The tag that a persistent collective took when it was made.
    #[inline(always)]
    pub fn persistent_tag(self) -> Option<i32> {
        self.frame.persistent_tag
    }

    /// Holding it across a wait or a callback panics.
    #[inline(always)]
    pub fn engine(self) -> RefMut<'s, E> {
        self.frame.engine.borrow_mut()
    }

    /// Whether the operation may go on.
    #[inline(always)]
    pub fn check(self, needs: Needs) -> Result<()> {
        self.engine().check(self.object(), needs)
    }

    /// The same schedule on the one child that it builds. A revoke of this one's object ends those steps too.
    pub fn on_child(self, child: &Arc<Object>) -> Self {
        let kept = self.frame.child.get_or_init(|| child.clone());
        assert!(Arc::ptr_eq(kept, child), "a schedule builds one object");
        ScheduleOf { object: Some(kept), parent: self.object, ..self }
    }

    /// The parent of the object that is being built.
    pub fn parent(self) -> Option<&'s Object> {
        self.parent
    }

    /// The same schedule, with steps that the parent's faults don't end.
    pub fn without_parent(self) -> Self {
        ScheduleOf { parent: None, ..self }
    }

    /// Starts a step. `start` gives its token, or 0 if it has ended well already.
    #[inline(always)]
    pub fn step(self, start: impl FnOnce(&mut E) -> Result<Token>) -> Result<StepOf<'s, E>> {
        let mut engine = self.engine();
        if let Some(parent) = self.parent {
            engine.check(parent, Needs::Object)?;
        }
        let token = start(&mut engine)?;
        if token != 0 {
            self.frame.open_steps.update(|steps| steps + 1);
            if let (Some(parent), Some(op)) = (self.parent, engine.ops.get(token)) {
                op.parent = parent.slot;
            }
        }
        Ok(StepOf { frame: self.frame, token })
    }

    /// Waits until `holds` gives a value. It is asked again when one of the task's steps has ended, when its object
    /// has met a fault, and after [`wake_task`](super::RuntimeOf::wake_task). So any number of tasks can wait like this.
    pub async fn until_woken<T>(self, mut holds: impl FnMut(&mut E) -> Option<T>) -> T {
        poll_fn(|_| holds(&mut self.engine()).map_or(Poll::Pending, Poll::Ready)).await
    }

    /// Waits until `holds` gives a value. It is asked again after anything has happened.
    pub async fn until<T>(self, mut holds: impl FnMut(&mut E) -> Option<T>) -> T {
        self.until_woken(|engine| {
            let (value, task) = (holds(engine), engine.current);
            if value.is_none() && task != 0 {
                engine.watchers.push(task);
            }
            value
        })
        .await
    }

    /// Runs the program's code outside the lock, so it may block and may call the library. Being `Send`, it can't
    /// capture the schedule.
    #[inline(never)]
    pub fn call_back(self, callback: impl FnOnce() + Send) {
        /// Puts back what was set aside, even if the callback unwinds.
        struct Suspended<'s, E: Driver>(ScheduleOf<'s, E>, Token, bool);

        impl<E: Driver> Drop for Suspended<'_, E> {
            fn drop(&mut self) {
                self.0.engine().current = self.1;
                IS_IN_CALLBACK.set(self.2);
            }
        }

        let task = std::mem::take(&mut self.engine().current);
        let _suspended = Suspended(self, task, IS_IN_CALLBACK.replace(true));
        // SAFETY: a schedule runs only within a call that has borrowed the guard, and the engine was free just now.
        unsafe { E::locked().step_out(callback) };
    }

    /// Zeroed room for `count` items.
    #[inline]
    pub fn scratch(self, count: usize, datatype: &Datatype) -> Result<TempOf<'s, E>> {
        self.scratch_for(Footprint::of(count, datatype, 0)?, count, datatype)
    }

    #[inline]
    pub fn scratch_like(self, buffer: &Buffer<'_>) -> Result<TempOf<'s, E>> {
        self.scratch(buffer.count(), buffer.datatype())
    }

    /// Zeroed room for packed data.
    #[inline]
    pub fn scratch_bytes(self, bytes: usize) -> Result<TempOf<'s, E>> {
        self.scratch(bytes, Datatype::byte())
    }

    /// Room for up to so many bytes, of which only those that are written cost anything.
    pub fn sparse_scratch(self, bytes: usize) -> Result<TempOf<'s, E>> {
        self.scratch_for(Footprint::of(bytes, Datatype::byte(), 0)?.sparse(), bytes, Datatype::byte())
    }

    /// Scratch that holds these bytes.
    pub fn copy_of(self, bytes: &[u8]) -> Result<TempOf<'s, E>> {
        self.scratch_bytes(bytes.len()).inspect(|copy| copy.unpack(0, bytes))
    }

    /// Keeps bytes until the schedule has ended.
    pub fn keep(self, mut bytes: Vec<u8>) -> Buffer<'s> {
        // SAFETY: they stay where they are, in the frame, which outlives `'s`.
        let buffer = unsafe { Buffer::new(bytes.as_mut_ptr(), bytes.len(), Datatype::byte()) };
        self.frame.arena().kept.push(bytes);
        buffer
    }

    fn scratch_for(self, footprint: Footprint, count: usize, datatype: &Datatype) -> Result<TempOf<'s, E>> {
        let unused = &mut self.frame.arena().scratch;
        let fitting = (0..unused.len()).filter(|&place| unused[place].fits(footprint));
        let mut scratch = match fitting.min_by_key(|&place| unused[place].bytes()) {
            Some(place) => unused.swap_remove(place),
            None if unused.is_empty() => Scratch::new(footprint)?,
            None => Scratch::new(footprint.growing()).or_else(|_| Scratch::new(footprint))?,
        };
        // SAFETY: the items fit, and the memory is leaked or goes back to the frame, which outlives `'s`.
        let buffer = unsafe { Buffer::new(scratch.place(footprint), count, datatype) };
        Ok(TempOf { buffer, scratch: Some(scratch), frame: self.frame })
    }
}

/// A buffer in a schedule's scratch memory. Once it is dropped, the schedule may use that for another.
pub(crate) struct TempOf<'s, E: Driver> {
    buffer: Buffer<'s>,
    scratch: Option<Scratch>,
    frame: &'s Frame<E>,
}

impl<'s, E: Driver> Deref for TempOf<'s, E> {
    type Target = Buffer<'s>;

    #[inline(always)]
    fn deref(&self) -> &Buffer<'s> {
        &self.buffer
    }
}

impl<E: Driver> Drop for TempOf<'_, E> {
    fn drop(&mut self) {
        self.frame.arena().scratch.extend(self.scratch.take());
    }
}

/// An operation that a schedule has started. Dropping it aborts the operation.
#[must_use]
pub(crate) struct StepOf<'s, E: Driver> {
    frame: &'s Frame<E>,
    /// 0 once it has been completed.
    token: Token,
}

impl<E: Driver> StepOf<'_, E> {
    #[inline(always)]
    pub fn token(&self) -> Token {
        self.token
    }

    /// Waits for a step whose result is no status.
    pub async fn value<T: 'static>(mut self) -> Result<T> {
        poll_fn(|_| self.poll_outcome()).await.into_result()
    }

    /// For a step that is an exchange.
    #[inline(always)]
    pub fn poll_posts(&mut self) -> Poll<Result<Posts>> {
        let posts = self.frame.engine.borrow_mut().take_posts(self.token);
        self.close_if(posts)
    }

    #[inline(always)]
    fn poll_outcome(&mut self) -> Poll<Outcome> {
        if self.token == 0 {
            return Poll::Ready(Outcome::EMPTY);
        }
        let outcome = self.frame.engine.borrow_mut().take(self.token);
        self.close_if(outcome)
    }

    #[inline(always)]
    fn close_if<T>(&mut self, result: Option<T>) -> Poll<T> {
        let Some(result) = result else { return Poll::Pending };
        self.token = 0;
        self.frame.open_steps.update(|steps| steps - 1);
        Poll::Ready(result)
    }
}

impl<E: Driver> Future for StepOf<'_, E> {
    type Output = Result<Status>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<Status>> {
        self.poll_outcome().map(Outcome::into_result)
    }
}

impl<E: Driver> Drop for StepOf<'_, E> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.token != 0 {
            abort_step(self.frame, self.token);
        }
    }
}

#[cold]
fn abort_step<E: Driver>(frame: &Frame<E>, token: Token) {
    let mut engine = frame.engine.borrow_mut();
    engine.abort(token, Outcome::EMPTY);
    engine.abandon(token, None);
    let is_quiescing = engine.ops.is_pending(token);
    drop(engine);
    if is_quiescing {
        frame.arena().quiescing.push(token);
    }
    frame.open_steps.update(|steps| steps - 1);
}
