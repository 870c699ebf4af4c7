//! How operations end.

use std::any::Any;

use crate::base::pattern::Pattern;
use crate::{Class, Error, Peer, Result, Status};

pub(crate) type Garbage = Box<dyn Any + Send>;

/// How an operation ended. A failed receive has a status too.
pub struct Outcome {
    /// What was received. It is empty for other operations.
    pub status: Status,
    /// `None` if it ended well.
    pub error: Option<Error>,
    pub(crate) value: Option<Garbage>,
}

impl Outcome {
    /// A success with nothing to report.
    pub const EMPTY: Outcome = Outcome::of(Status::EMPTY);

    /// A success with this status.
    #[inline(always)]
    pub const fn of(status: Status) -> Outcome {
        Outcome { status, error: None, value: None }
    }

    #[inline]
    pub(crate) fn from_result<T: Send + 'static>(result: Result<T>) -> Outcome {
        match result {
            Err(error) => error.into(),
            Ok(value) => match (&value as &dyn Any).downcast_ref() {
                Some(&status) => Outcome::of(status),
                None if (&value as &dyn Any).is::<()>() => Outcome::EMPTY,
                None => Outcome { value: Some(Box::new(value)), ..Outcome::EMPTY },
            },
        }
    }

    /// `T` is the type of the operation's result, or else `Status` or `()`.
    #[inline(always)]
    pub(crate) fn into_result<T: 'static>(self) -> Result<T> {
        fn cast<A: 'static, B: 'static>(value: A) -> Option<B> {
            (&mut Some(value) as &mut dyn Any).downcast_mut::<Option<B>>()?.take()
        }
        if let Some(mut error) = self.error {
            error.set_status(self.status);
            return Err(error);
        }
        let value = cast(self.status).or_else(|| cast(())).or_else(|| Some(*self.value?.downcast().ok()?));
        value.ok_or_else(|| Error::new(Class::Request, "the request has been completed already"))
    }
}

impl From<Error> for Outcome {
    #[cold]
    fn from(error: Error) -> Outcome {
        Outcome { status: error.status(), error: Some(error), value: None }
    }
}

/// The status of a send or receive that ended well. Copying a whole [`Outcome`] costs a small message
/// more than matching it does.
#[derive(Clone, Copy)]
pub(crate) struct ShortStatus {
    pub label: Pattern,
    pub bytes: usize,
}

impl ShortStatus {
    pub const EMPTY: ShortStatus =
        ShortStatus { label: Pattern { source: Pattern::ANY_SOURCE, tag: Pattern::ANY_TAG }, bytes: 0 };

    /// For the status of a send, or of a receive that has had a message.
    #[inline(always)]
    pub fn of(status: Status) -> ShortStatus {
        match status {
            Status { source: Peer::Rank(source), tag: Some(tag), bytes, .. } => {
                ShortStatus { label: Pattern { source: source as u32, tag }, bytes }
            }
            _ => ShortStatus::EMPTY,
        }
    }

    #[inline(always)]
    pub fn status(self) -> Status {
        if self.label == ShortStatus::EMPTY.label { Status::EMPTY } else { self.label.status(self.bytes) }
    }
}
