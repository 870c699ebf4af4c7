//! Nonblocking and persistent operations that own their buffers.
//!
//! The buffers lie in a box that is out of the program's reach while the operation runs. If the
//! request is dropped, the engine keeps the box until the operation has ended; if it is leaked, so is
//! the box.
//!
//! An [`Owned`] does not touch its box until the operation has ended, so the borrow that it lends stays valid. A
//! [`Standing`] does, between runs. So its operation must keep no reference to the values, and none does: calls keep
//! only [`Data`](crate::Data) and [`Room`](crate::Room), whose pointers have the box's exposed provenance.

use std::marker::PhantomData;
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll};

use super::form::persistent_request;
use super::{AnyRequest, Form, Outcome, Plan};
use crate::base::profile;
use crate::progress::Handle;
use crate::{Class, Error, Plain, Result, Status, ensure, progress};

/// A box whose content may be in use through raw pointers.
struct RawBox<B: ?Sized>(NonNull<B>);

// SAFETY: it owns a `B`.
unsafe impl<B: Send + ?Sized> Send for RawBox<B> {}

impl<B: ?Sized> Drop for RawBox<B> {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and is dropped only once no operation uses it.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// The [`Form`] of the one operation that an [`Owned`] or a [`Standing`] is made for. It does not do for
/// other buffers:
///
/// ```compile_fail,E0597
/// # let world = outrigger::init().unwrap();
/// outrigger::Owned::<(), ()>::start((), |form, _| {
///     let mut local = [0u8; 8];
///     world.irecv(form, &mut local, 0, 0)?;
///     Err(outrigger::Class::Other.into())
/// });
/// ```
pub struct Lease<'a> {
    request: &'a mut Option<AnyRequest>,
    is_persistent: bool,
    invariant: PhantomData<&'a mut &'a ()>,
}

/// Shows that a [`Lease`] has been used for an operation that yields a `T`.
pub struct Leased<'a, T>(PhantomData<&'a mut &'a ()>, PhantomData<fn() -> T>);

impl<'a> Form<'a> for Lease<'a> {
    type Output<T: Send + 'static> = Leased<'a, T>;

    fn once<P: Plan + 'a>(self, on: Option<&Handle>, plan: P) -> Result<Leased<'a, P::Output>> {
        ensure!(!self.is_persistent, UnsupportedOperation, "the operation has no persistent form");
        // SAFETY: the plan borrows only the buffers, which stay until the operation has ended.
        *self.request = Some(unsafe { plan.begin_borrowed(on.map(|handle| &**handle)) });
        Ok(Leased(PhantomData, PhantomData))
    }

    fn start<P: Plan + Clone + Send + 'a>(self, on: &Handle, plan: P) -> Result<Leased<'a, P::Output>> {
        if !self.is_persistent {
            return self.once(Some(on), plan);
        }
        // SAFETY: as above, and the request is dropped before the buffers are.
        *self.request = Some(unsafe { persistent_request(on, plan) });
        Ok(Leased(PhantomData, PhantomData))
    }
}

/// A request and the buffers that it may be using.
struct OwningRequest<B: Send + ?Sized + 'static> {
    request: Option<AnyRequest>,
    buffers: Option<RawBox<B>>,
}

impl<B: Send + ?Sized> OwningRequest<B> {
    fn new<T>(
        buffers: Box<B>,
        is_persistent: bool,
        start: impl for<'a> FnOnce(Lease<'a>, &'a mut B) -> Result<Leased<'a, T>>,
    ) -> Result<OwningRequest<B>> {
        let mut memory = NonNull::from_mut(Box::leak(buffers));
        // The buffers of a persistent operation outlast the borrow below. See `buffer::exposed`.
        memory.cast::<u8>().expose_provenance();
        let mut owning = OwningRequest { request: None, buffers: Some(RawBox(memory)) };
        let lease = Lease { request: &mut owning.request, is_persistent, invariant: PhantomData };
        // SAFETY: the box is alive, and nothing else reaches it while the operation runs.
        start(lease, unsafe { memory.as_mut() })?;
        Ok(owning)
    }

    fn request(&mut self) -> &mut AnyRequest {
        self.request.as_mut().expect("the lease was used")
    }
}

impl<B: Send + ?Sized> Drop for OwningRequest<B> {
    fn drop(&mut self) {
        if let Some(request) = self.request.as_mut().filter(|request| request.token != 0) {
            let (token, buffers) = (std::mem::take(&mut request.token), self.buffers.take());
            progress::change(|engine| engine.give_up(token, Some(Box::new(buffers))));
        }
    }
}

/// A nonblocking operation that owns its buffers `B`, and hands them back with its result. It is a
/// future too.
///
/// ```no_run
/// # fn main() -> outrigger::Result<()> {
/// # let world = outrigger::init()?;
/// let receive = outrigger::Owned::start(vec![0.0; 100], |form, values| world.irecv(form, values, 0, 7))?;
/// let (values, status) = receive.wait();
/// # world.finalize() }
/// ```
#[must_use = "an operation's errors are reported when its request is completed"]
pub struct Owned<B: Send + 'static, T = Status>(OwningRequest<B>, PhantomData<fn() -> T>);

impl<B: Send, T: Send + 'static> Owned<B, T> {
    /// Moves `buffers` to the heap, and lends them to `start`, which makes one call with the lease as its form.
    pub fn start(
        buffers: B,
        start: impl for<'a> FnOnce(Lease<'a>, &'a mut B) -> Result<Leased<'a, T>>,
    ) -> Result<Self> {
        Ok(Owned(OwningRequest::new(Box::new(buffers), false, start)?, PhantomData))
    }

    /// `MPI_Wait`: hands the buffers back, whatever the result. A receive from any source that a death has stalled
    /// is cancelled.
    #[track_caller]
    pub fn wait(mut self) -> (B, Result<T>) {
        let _call = profile::call("Owned::wait");
        let outcome = self.0.request().wait();
        self.finish(outcome)
    }

    /// Whether [`Owned::wait`] would return at once.
    #[track_caller]
    pub fn is_ready(&mut self) -> bool {
        let _call = profile::call("Owned::is_ready");
        self.0.request().peek().is_some()
    }

    /// `MPI_Cancel`: tries to end a send or receive that has not been matched. The buffers still come back by
    /// [`Owned::wait`].
    pub fn cancel(&mut self) -> Result<()> {
        self.0.request().cancel()
    }

    fn finish(&mut self, mut outcome: Outcome) -> (B, Result<T>) {
        let request = self.0.request();
        // It may have been matched since it stalled, and then the message must not be lost.
        while request.is_active() {
            let _ = request.cancel();
            outcome = Some(request.wait()).filter(|later| !later.status.cancelled).unwrap_or(outcome);
        }
        let buffers = std::mem::ManuallyDrop::new(
            self.0.buffers.take().expect("the request has been completed already"),
        );
        // SAFETY: it came from a box, and the operation has ended.
        (*unsafe { Box::from_raw(buffers.0.as_ptr()) }, outcome.into_result())
    }
}

impl<B: Send, T: Send + 'static> Future for Owned<B, T> {
    type Output = (B, Result<T>);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.request().poll(context.waker()).map(|outcome| self.finish(outcome))
    }
}

/// A persistent operation on values that it owns. They can be reached only between its runs.
///
/// ```no_run
/// # fn main() -> outrigger::Result<()> {
/// # let world = outrigger::init()?;
/// let mut send = outrigger::Standing::new([0u32; 4], |form, values| world.isend(form, &*values, 1, 0))?;
/// for step in 0..10 {
///     send.values()?.fill(step);
///     send.start()?;
///     send.wait()?;
/// }
/// # world.finalize() }
/// ```
///
/// No reference to them survives a start:
///
/// ```compile_fail,E0499
/// # let world = outrigger::init().unwrap();
/// let mut send = outrigger::Standing::new([0u32; 4], |form, values| world.isend(form, &*values, 1, 0)).unwrap();
/// let values = send.values().unwrap();
/// send.start().unwrap();
/// values[0] = 1;
/// ```
pub struct Standing<E: Plain, T = Status>(OwningRequest<[E]>, PhantomData<fn() -> T>);

impl<E: Plain, T: Send + 'static> Standing<E, T> {
    /// `MPI_Send_init` and its kin: lends the values to `prepare`, which makes one call with the lease as its form.
    /// That call's operation runs at each [`Standing::start`].
    pub fn new(
        values: impl Into<Box<[E]>>,
        prepare: impl for<'a> FnOnce(Lease<'a>, &'a mut [E]) -> Result<Leased<'a, T>>,
    ) -> Result<Self> {
        Ok(Standing(OwningRequest::new(values.into(), true, prepare)?, PhantomData))
    }

    /// `MPI_Start`: runs the operation on the values as they are now. It fails while the last run is not completed.
    #[track_caller]
    pub fn start(&mut self) -> Result<()> {
        let _call = profile::call("Standing::start");
        self.0.request().start()
    }

    /// `MPI_Wait`: completes the run, after which the values can be reached.
    #[track_caller]
    pub fn wait(&mut self) -> Result<T> {
        let _call = profile::call("Standing::wait");
        self.0.request().wait().into_result()
    }

    /// `MPI_Test`: completes the run if it has ended.
    #[track_caller]
    pub fn test(&mut self) -> Option<Result<T>> {
        let _call = profile::call("Standing::test");
        self.0.request().test().map(Outcome::into_result)
    }

    /// The values, to fill or to read. It fails with [`Class::Request`] from a start until that run has been
    /// completed.
    pub fn values(&mut self) -> Result<&mut [E]> {
        let is_idle = !self.0.request().is_active();
        let values = self.0.buffers.as_mut().filter(|_| is_idle);
        // SAFETY: the operation is not running, and can't be started while the values are borrowed. This ends the
        // borrow that `prepare` was given, but the operation kept only buffers, which don't depend on that.
        values
            .map(|values| unsafe { values.0.as_mut() })
            .ok_or_else(|| Error::new(Class::Request, "the operation is running"))
    }
}
