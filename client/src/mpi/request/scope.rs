//! Nonblocking operations on borrowed buffers.
//!
//! The scope waits for the operations, even after a panic. Their requests can't be trusted with that, since
//! safe code may leak one.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;

use super::{Form, Plan, Request};
use crate::Result;
use crate::base::profile;
use crate::base::threads::lock;
use crate::progress::{Handle, enter};
use crate::runtime::{Reason, Token};

/// The [`Form`] of operations that have ended by the time that their [`scope`] returns.
pub struct Scope<'scope, 'env: 'scope> {
    started: Mutex<Vec<Token>>,
    marker: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// Runs `body`, and then waits for all operations that were started with its scope as their form.
///
/// ```no_run
/// # fn main() -> outrigger::Result<()> {
/// let world = outrigger::init()?;
/// let (next, mine, mut theirs) = ((world.rank() + 1) % world.size(), [1.0; 8], [0.0; 8]);
/// outrigger::scope(|scope| {
///     let receive = world.irecv(scope, &mut theirs, outrigger::Peer::Any, 0)?;
///     world.isend(scope, &mine, next, 0)?.wait()?;
///     receive.wait()
/// })?;
/// # world.finalize() }
/// ```
///
/// A buffer can't be touched or freed meanwhile, even if its request is leaked:
///
/// ```compile_fail,E0505
/// # let world = outrigger::init().unwrap();
/// let mut values = vec![0u8; 8];
/// outrigger::scope(|scope| std::mem::forget(world.irecv(scope, &mut values, 0, 0)));
/// let values = vec![0u8; 8];
/// outrigger::scope(|scope| {
///     std::mem::forget(world.isend(scope, &values, 0, 0));
///     drop(values);
/// });
/// ```
#[track_caller]
pub fn scope<'env, R>(body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> R) -> R {
    let scope = Scope { started: Mutex::default(), marker: PhantomData };
    let result = catch_unwind(AssertUnwindSafe(|| body(&scope)));
    let mut call = None;
    for &token in lock(&scope.started).iter() {
        if profile::is_on() && call.is_none() && enter().ops.is_pending(token) {
            call = profile::call("scope");
        }
        enter()
            .wait(|| Reason::Operations(vec![token]), |engine| (!engine.ops.is_pending(token)).then_some(()));
    }
    result.unwrap_or_else(|panic| resume_unwind(panic))
}

impl<'scope> Form<'scope> for &'scope Scope<'scope, '_> {
    type Output<T: Send + 'static> = Request<'scope, T>;

    fn once<P: Plan + 'scope>(self, on: Option<&Handle>, plan: P) -> Result<Request<'scope, P::Output>> {
        // SAFETY: the scope waits for the operation.
        let request = unsafe { plan.begin_borrowed(on.map(|handle| &**handle)) };
        if request.token != 0 {
            let mut started = lock(&self.started);
            // A long-lived scope remembers only what is still pending.
            if started.len() == started.capacity() {
                let mut guard = enter();
                started.retain(|&token| guard.ops.is_pending(token));
                let kept = started.len();
                started.reserve(kept);
            }
            started.push(request.token);
        }
        Ok(Request::new(request))
    }
}
