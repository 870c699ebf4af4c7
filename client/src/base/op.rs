//! Reduction operations, and their application to buffers of any datatype.
//!
//! A reduction such as [`Comm::allreduce`](crate::Comm::allreduce) takes an [`Op`]. It binds that to its
//! datatype, which gives a [`Reducer`], or [`Class::Op`] if the two do not fit.
//!
//! ```
//! use outrigger::{Op, Plain};
//!
//! let larger_magnitude = Op::from_fn(true, |a: f64, b: f64| a.abs().max(b.abs()));
//! assert!(larger_magnitude.bind(f64::datatype()).is_ok());
//! assert!(larger_magnitude.bind(i32::datatype()).is_err());
//! assert!(Op::BXOR.bind(f64::datatype()).is_err());
//! # Ok::<(), outrigger::Error>(())
//! ```

use std::fmt;
use std::sync::Arc;

use outrigger_proto::reduce::{Kernel, Operator, kernel};

use crate::base::buffer::{Buffer, Footprint, Scratch};
use crate::base::datatype::{Datatype, Plain};
use crate::{Class, Error, Result, ensure};

/// `MPI_Op`: a reduction operation, built in or the program's own. The program's own runs only inside its calls
/// to the library, never on the progress thread.
#[derive(Clone)]
pub struct Op(OpKind);

#[derive(Clone)]
enum OpKind {
    Builtin(Operator),
    User(Arc<User>),
}

/// Which of the program's code an operation may run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Callback {
    None,
    /// If it panics, a nonblocking operation fails.
    Rust,
    /// If it throws, a nonblocking operation fails, and the exception goes on through the call that ran it.
    Foreign,
}

type UserFunction = dyn Fn(*const u8, *mut u8, usize, &Datatype) + Send + Sync;

struct User {
    commutative: bool,
    callback: Callback,
    /// The one datatype on which the function is sound, if it has only one.
    only: Option<&'static Datatype>,
    function: Box<UserFunction>,
}

impl Op {
    /// `MPI_SUM`, on integers, floating-point and complex numbers.
    pub const SUM: Op = Op::builtin(Operator::Sum);
    /// `MPI_PROD`, on integers, floating-point and complex numbers.
    pub const PROD: Op = Op::builtin(Operator::Prod);
    /// `MPI_MIN`, on integers and floating-point numbers.
    pub const MIN: Op = Op::builtin(Operator::Min);
    /// `MPI_MAX`, on integers and floating-point numbers.
    pub const MAX: Op = Op::builtin(Operator::Max);
    /// `MPI_BAND`: the bitwise and of integers or bytes.
    pub const BAND: Op = Op::builtin(Operator::Band);
    /// `MPI_BOR`: the bitwise or of integers or bytes.
    pub const BOR: Op = Op::builtin(Operator::Bor);
    /// `MPI_BXOR`: the bitwise exclusive or of integers or bytes.
    pub const BXOR: Op = Op::builtin(Operator::Bxor);
    /// `MPI_LAND`: the logical and. Any value but 0 is true.
    pub const LAND: Op = Op::builtin(Operator::Land);
    /// `MPI_LOR`: the logical or. Any value but 0 is true.
    pub const LOR: Op = Op::builtin(Operator::Lor);
    /// `MPI_LXOR`: the logical exclusive or. Any value but 0 is true.
    pub const LXOR: Op = Op::builtin(Operator::Lxor);
    /// `MPI_MINLOC`, on pairs of a value and an index: the least value, with the lowest index that has it.
    pub const MINLOC: Op = Op::builtin(Operator::MinLoc);
    /// `MPI_MAXLOC`, on pairs of a value and an index: the greatest value, with the lowest index that has it.
    pub const MAXLOC: Op = Op::builtin(Operator::MaxLoc);
    /// `MPI_REPLACE`, for one-sided calls only: the target takes the origin's value.
    pub const REPLACE: Op = Op::builtin(Operator::Replace);
    /// `MPI_NO_OP`, for one-sided calls only: the target keeps its value, which makes a fetch an atomic read.
    pub const NO_OP: Op = Op::builtin(Operator::NoOp);

    /// The built-in operation of `operator`, for a binding that picks one at run time.
    #[inline]
    pub const fn builtin(operator: Operator) -> Op {
        Op(OpKind::Builtin(operator))
    }

    /// `MPI_Op_create`: an associative operation whose `function(input, inout, count, datatype)` computes
    /// `inout[i] = input[i] op inout[i]`. `count` is never above `i32::MAX`. Unless it is `commutative`,
    /// operands are combined in the order of their ranks.
    pub fn user(
        commutative: bool,
        function: impl Fn(*const u8, *mut u8, usize, &Datatype) + Send + Sync + 'static,
    ) -> Op {
        Op::of(User { commutative, callback: Callback::Rust, only: None, function: Box::new(function) })
    }

    /// As [`Op::user`], for a language binding: the function may throw a C++ exception, which leaves through
    /// the call that ran it.
    pub fn foreign(
        commutative: bool,
        function: impl Fn(*const u8, *mut u8, usize, &Datatype) + Send + Sync + 'static,
    ) -> Op {
        Op::of(User { commutative, callback: Callback::Foreign, only: None, function: Box::new(function) })
    }

    fn of(user: User) -> Op {
        Op(OpKind::User(Arc::new(user)))
    }

    /// An operation on values of `T`, and on no other datatype. `combine` must be associative. Unless it is
    /// `commutative`, its first argument is from lower ranks than its second.
    pub fn from_fn<T: Plain>(commutative: bool, combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Op {
        let has_padding =
            T::datatype().size() < size_of::<T>() || T::datatype().contiguous_offset(1).is_none();
        let function = Box::new(move |input: *const u8, inout: *mut u8, count, datatype: &Datatype| {
            let pairs =
                (0..count).map(|i| (input.cast::<T>().wrapping_add(i), inout.cast::<T>().wrapping_add(i)));
            // SAFETY: `bind` admits only the datatype of `T`, so both arrays hold `count` of its items. Where the
            // padding of a `T` would lie, they may hold other data or nothing, so only the items' bytes are touched.
            // Zeros are a valid `T`.
            unsafe {
                if !has_padding {
                    return pairs.for_each(|(left, right)| {
                        right.write_unaligned(combine(left.read_unaligned(), right.read_unaligned()))
                    });
                }
                for (left, right) in pairs {
                    let [mut first, mut second] = [std::mem::zeroed::<T>(); 2];
                    datatype.copy(left.cast(), (&raw mut first).cast(), 1);
                    datatype.copy(right.cast(), (&raw mut second).cast(), 1);
                    let result = combine(first, second);
                    datatype.copy((&raw const result).cast(), right.cast(), 1);
                }
            }
        });
        Op::of(User { commutative, callback: Callback::Rust, only: Some(T::datatype()), function })
    }

    /// Which built-in operation this is, if any.
    #[inline]
    pub fn operator(&self) -> Option<Operator> {
        match self.0 {
            OpKind::Builtin(operator) => Some(operator),
            OpKind::User(_) => None,
        }
    }

    /// `MPI_Op_commutative`. All built-in operations are, except [`Op::REPLACE`] and [`Op::NO_OP`].
    #[inline]
    pub fn is_commutative(&self) -> bool {
        match &self.0 {
            OpKind::Builtin(operator) => !matches!(operator, Operator::Replace | Operator::NoOp),
            OpKind::User(user) => user.commutative,
        }
    }

    /// Prepares a reduction of `datatype`. `REPLACE` and `NO_OP` are refused: they are for one-sided calls.
    #[inline]
    pub fn bind(&self, datatype: &Datatype) -> Result<Reducer> {
        self.on_array(datatype)
            .map_or_else(|| self.bind_derived(datatype), |op| Ok(Reducer(Binding::Array(op))))
    }

    /// For a built-in operation on a named datatype that it fits.
    #[inline(always)]
    pub(crate) fn on_array(&self, datatype: &Datatype) -> Option<ArrayOp> {
        Some(ArrayOp { datatype: Datatype::named(datatype.as_named()?), kernel: self.kernel(datatype)? })
    }

    #[inline]
    fn kernel(&self, datatype: &Datatype) -> Option<Kernel> {
        let operator = self.operator().filter(|_| self.is_commutative())?;
        kernel(operator, datatype.element()?)
    }

    fn bind_derived(&self, datatype: &Datatype) -> Result<Reducer> {
        if let OpKind::User(user) = &self.0 {
            if let Some(only) = user.only {
                ensure!(only == datatype, Op, "the operation is for {only:?}, not {datatype:?}");
            }
            return Ok(Reducer(Binding::User(Arc::clone(user), datatype.clone())));
        }
        ensure!(self.is_commutative(), Op, "{self:?} is only for one-sided calls");
        // Any operator is defined on a datatype that has no data.
        let empty = (datatype.size() == 0).then_some::<Kernel>(|_, _, _, _| ());
        match self.kernel(datatype).or(empty) {
            Some(kernel) => Ok(Reducer(Binding::Derived(kernel, datatype.clone()))),
            None => Err(Error::new(Class::Op, format!("{self:?} is not defined on {datatype:?}"))),
        }
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            OpKind::Builtin(operator) => operator.fmt(out),
            OpKind::User(_) => out.write_str("a user-defined operation"),
        }
    }
}

/// An operation together with a datatype that it fits.
#[derive(Clone)]
pub struct Reducer(Binding);

#[derive(Clone)]
enum Binding {
    Array(ArrayOp),
    Derived(Kernel, Datatype),
    User(Arc<User>, Datatype),
}

impl Reducer {
    /// Whether combining runs the program's code.
    #[inline]
    pub fn is_user(&self) -> bool {
        matches!(self.0, Binding::User(..))
    }

    #[inline]
    pub(crate) fn callback(&self) -> Callback {
        if let Binding::User(user, _) = &self.0 { user.callback } else { Callback::None }
    }

    /// Computes `out[i] = left[i] op right[i]`, always with the operands in that order.
    ///
    /// # Safety
    /// Each buffer must hold `count` items laid out as the datatype says. `out` must be exactly
    /// `left`, exactly `right`, or apart from both.
    #[inline]
    pub unsafe fn combine(&self, left: *const u8, right: *const u8, out: *mut u8, count: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.0 {
                Binding::Array(op) => (op.kernel)(left, right, out, count),
                Binding::Derived(kernel, datatype) => datatype.arrays(count, |at, length| {
                    kernel(
                        left.wrapping_offset(at),
                        right.wrapping_offset(at),
                        out.wrapping_offset(at),
                        length,
                    )
                }),
                Binding::User(user, datatype) => user.combine(datatype, left, right, out, count),
            }
        }
    }
}

impl Reducer {
    /// As [`Reducer::combine`]. All three buffers have the same count and the reducer's datatype, and `out` is
    /// one of the others or apart from both.
    #[inline(always)]
    pub(crate) fn apply(&self, left: &Buffer<'_>, right: &Buffer<'_>, out: &Buffer<'_>) {
        let is_alike =
            |operand: &Buffer<'_>| operand.count() == out.count() && operand.datatype() == out.datatype();
        let is_bound = match &self.0 {
            Binding::Array(op) => op.datatype == out.datatype(),
            Binding::Derived(_, datatype) | Binding::User(_, datatype) => datatype == out.datatype(),
        };
        assert!(is_alike(left) && is_alike(right) && is_bound);
        // SAFETY: the buffers are valid, and each holds so many items of the reducer's datatype.
        unsafe { self.combine(left.base(), right.base(), out.base(), out.count()) }
    }
}

/// A built-in operation on arrays of one named datatype.
#[derive(Clone, Copy)]
pub(crate) struct ArrayOp {
    kernel: Kernel,
    datatype: &'static Datatype,
}

impl ArrayOp {
    /// As [`Reducer::apply`].
    #[inline(always)]
    pub fn apply(self, left: &Buffer<'_>, right: &Buffer<'_>, out: &Buffer<'_>) {
        let fits = |buffer: &Buffer<'_>| buffer.count() == out.count() && buffer.datatype() == self.datatype;
        assert!(fits(left) && fits(right) && fits(out));
        // SAFETY: the buffers are valid, and each holds so many items of the kernel's datatype.
        unsafe { (self.kernel)(left.base(), right.base(), out.base(), out.count()) }
    }
}

impl fmt::Debug for Reducer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Reducer").field("is_user", &self.is_user()).finish()
    }
}

impl User {
    /// The function overwrites its right operand, so that is first copied to where the result belongs.
    /// If the left operand lives there, it is moved aside, a cache's worth at a time.
    ///
    /// # Safety
    /// As for [`Reducer::combine`].
    unsafe fn combine(
        &self,
        datatype: &Datatype,
        left: *const u8,
        right: *const u8,
        out: *mut u8,
        count: usize,
    ) {
        const COPY_BYTES: usize = 32 << 10;
        const ALIGN: usize = 64;

        let must_copy_left = left == out && right != out;
        let most = if must_copy_left {
            COPY_BYTES / datatype.extent().unsigned_abs().max(1)
        } else {
            i32::MAX as usize
        };
        let step = most.min(count).max(1);
        let mut scratch = None;
        let mut place = || {
            let footprint = Footprint::of(step, datatype, ALIGN)?;
            Ok::<_, Error>(scratch.insert(Scratch::new(footprint)?).place(footprint))
        };
        let room = must_copy_left.then(|| place().expect("there is memory for a copy"));
        for done in (0..count).step_by(step) {
            let count = step.min(count - done);
            let at = datatype.extent().wrapping_mul(done as isize);
            let (mut left, right, out) =
                (left.wrapping_offset(at), right.wrapping_offset(at), out.wrapping_offset(at));
            if let Some(room) = room {
                // The copy keeps the alignment of the original, on which the function may rely.
                let copy = room.wrapping_add(left.addr().wrapping_sub(room.addr()) % ALIGN);
                // SAFETY: the scratch covers the span of the items.
                unsafe { datatype.copy(left, copy, count) };
                left = copy;
            }
            if right != out {
                // SAFETY: the caller's promise.
                unsafe { datatype.copy(right, out, count) };
            }
            (self.function)(left, out, count, datatype);
        }
    }
}
