//! Hints on communicators, windows and files: what the program requested, what is in effect, and the
//! subscribers that decide between the two.
//!
//! A requested value takes effect once all subscribers to its key accept it. The runtime's own hints are
//! subscribers too, and a library can add its own. No lock is held while a subscriber runs, so it may call the
//! library.
//!
//! ```no_run
//! # let world = outrigger::init()?;
//! use outrigger::Info;
//! use outrigger::hints::Answer;
//!
//! world.subscribe("solver_block_size", "64", |value: &str| match value.parse::<u16>() {
//!     Ok(size) => Answer::Change(u32::from(size).next_power_of_two().to_string()),
//!     Err(_) => Answer::Reject,
//! })?;
//!
//! let mut info = Info::new();
//! info.set("solver_block_size", "100")?;
//! world.set_info(&info);
//! assert_eq!(world.info().get("solver_block_size"), Some("128"));
//! assert_eq!(world.info_requested().get("solver_block_size"), Some("100"));
//! # Ok::<(), outrigger::Error>(())
//! ```

use std::sync::{Arc, Mutex, MutexGuard};

use once_cell::race::OnceBox;

use crate::base::object::{Object, flag};
use crate::base::threads::lock;
use crate::{Info, Result};

/// What a subscriber says to a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The value may take effect as it is.
    Accept,
    /// This value would do in its place, and the other subscribers are asked about it. A second change by the
    /// same subscriber counts as a rejection.
    Change(String),
    /// The old value stays. No error is raised.
    Reject,
}

/// A component that checks the values of one hint of one object, and acts on them. A closure from a value to an
/// [`Answer`] is one. See [`Object::subscribe`].
pub trait Subscriber: Send + Sync {
    /// Judges a value. It must not act on it yet: another subscriber may refuse it.
    fn consider(&self, value: &str) -> Answer;

    /// Learns which value is in effect, now that all subscribers have been asked.
    fn adopt(&self, _value: &str) {}
}

impl<F: Fn(&str) -> Answer + Send + Sync> Subscriber for F {
    fn consider(&self, value: &str) -> Answer {
        self(value)
    }
}

/// One of the runtime's own subscribers. Each kind of object has a static table of them.
pub(crate) struct Builtin {
    pub key: &'static str,
    pub default: &'static str,
    /// Whether only the object's constructor can set it.
    pub at_creation: bool,
    pub consider: fn(&Object, &str) -> Answer,
    pub adopt: fn(&Object, &str),
}

impl Builtin {
    /// A hint that is `true` or `false`, and is kept in an object's flags.
    pub const fn boolean<const FLAG: u32>(key: &'static str) -> Builtin {
        Builtin {
            key,
            default: "false",
            at_creation: false,
            consider: |_, value| one_of(&["true", "false"], value),
            adopt: |object, value| object.set(FLAG, value == "true"),
        }
    }

    /// A hint that reports how the runtime works, whatever is asked for.
    pub const fn fixed(key: &'static str, default: &'static str) -> Builtin {
        Builtin { key, default, at_creation: false, consider: |_, _| Answer::Reject, adopt: |_, _| () }
    }

    pub const MEMORY_KINDS: Builtin = Builtin::fixed("mpi_memory_alloc_kinds", "mpi,system");

    pub const ERROR_RANGE: Builtin = Builtin {
        key: "mpi_error_range",
        default: "operation",
        at_creation: false,
        consider: |_, value| one_of(RANGES, value),
        adopt: |object, value| {
            let range = match value {
                "operation" => 0,
                "group" => flag::RANGE_GROUP,
                "session" => flag::RANGE_SESSION,
                _ => flag::RANGE_GLOBAL,
            };
            object.set(range, true);
            object.set(flag::RANGE & !range, false);
        },
    };

    pub const ERROR_SCOPE: Builtin = Builtin {
        key: "mpi_error_scope",
        default: "object",
        at_creation: false,
        consider: |_, value| one_of(SCOPES, value),
        adopt: |object, value| object.set(flag::SCOPE_SESSION, value == "session"),
    };
}

pub(crate) const RANGES: &[&str] = &["operation", "group", "session", "global", "universe"];
pub(crate) const SCOPES: &[&str] = &["object", "session"];

/// The one of `words` that `value` is, in any letter case and between any blanks.
pub(crate) fn find_word(words: &[&'static str], value: &str) -> Option<&'static str> {
    words.iter().copied().find(|word| word.eq_ignore_ascii_case(value.trim()))
}

pub(crate) fn one_of(words: &[&'static str], value: &str) -> Answer {
    find_word(words, value).map_or(Answer::Reject, |word| Answer::Change(word.to_owned()))
}

#[derive(Clone)]
enum AnySubscriber {
    Runtime(&'static Builtin),
    Library(Arc<dyn Subscriber>),
}

#[derive(Default)]
struct State {
    requested: Info,
    /// The values that are not the defaults of the table.
    in_effect: Info,
    libraries: Vec<(String, Arc<dyn Subscriber>)>,
}

/// The hints of one object. Until one is set, it holds only the address of its kind's table.
pub(crate) struct Hints {
    table: &'static [Builtin],
    state: OnceBox<Mutex<State>>,
}

impl Hints {
    #[inline]
    pub const fn new(table: &'static [Builtin]) -> Hints {
        Hints { table, state: OnceBox::new() }
    }

    pub fn in_effect(&self) -> Info {
        let mut info = Info::new();
        self.table.iter().for_each(|hint| put(&mut info, hint.key, hint.default));
        self.state().in_effect.iter().for_each(|(key, value)| put(&mut info, key, value));
        info
    }

    pub fn requested(&self) -> Info {
        self.state().requested.clone()
    }

    /// The value in effect, if the key has a subscriber.
    pub fn get(&self, key: &str) -> Option<String> {
        let set = self.state.get().and_then(|state| lock(state).in_effect.get(key).map(str::to_owned));
        set.or_else(|| self.table.iter().find(|hint| hint.key == key).map(|hint| hint.default.to_owned()))
    }

    /// Requests the hints that a constructor was given, which include those that only a constructor can set.
    #[inline]
    pub fn request_at_creation(&self, object: &Object, info: &Info) {
        info.iter().for_each(|(key, value)| self.request_one(object, key, value, true));
    }

    /// Requests hints on an existing object.
    pub fn request(&self, object: &Object, info: &Info) {
        info.iter().for_each(|(key, value)| self.request_one(object, key, value, false));
    }

    pub fn subscribe(
        &self,
        object: &Object,
        key: &str,
        default: &str,
        subscriber: Arc<dyn Subscriber>,
    ) -> Result<()> {
        Info::check_key(key)?;
        if self.get(key).is_none() {
            self.state().in_effect.set(key, default)?;
        }
        let mut state = self.state();
        state.libraries.push((key.to_owned(), subscriber));
        let requested = state.requested.get(key).map(str::to_owned);
        drop(state);
        self.apply(object, key, &requested.or_else(|| self.get(key)).unwrap_or_default(), false);
        Ok(())
    }

    fn request_one(&self, object: &Object, key: &str, value: &str, creating: bool) {
        put(&mut self.state().requested, key, value);
        self.apply(object, key, value, creating);
    }

    /// Has the subscribers to `key` judge `value`, and tells them the outcome.
    fn apply(&self, object: &Object, key: &str, value: &str, creating: bool) {
        let Some(old) = self.get(key) else { return };
        let mut subscribers: Vec<_> =
            self.table.iter().filter(|hint| hint.key == key).map(AnySubscriber::Runtime).collect();
        let subscribes =
            |(other, subscriber): &(String, Arc<_>)| (other == key).then(|| Arc::clone(subscriber));
        subscribers.extend(self.state().libraries.iter().filter_map(subscribes).map(AnySubscriber::Library));

        let agreed = negotiate(subscribers.len(), value, |index, value| match &subscribers[index] {
            AnySubscriber::Runtime(_) if value == old => Answer::Accept,
            AnySubscriber::Runtime(hint) if hint.at_creation && !creating => Answer::Reject,
            AnySubscriber::Runtime(hint) => (hint.consider)(object, value),
            AnySubscriber::Library(subscriber) => subscriber.consider(value),
        });
        let value = agreed.filter(|value| self.state().in_effect.set(key, value).is_ok()).unwrap_or(old);
        for subscriber in subscribers {
            match subscriber {
                AnySubscriber::Runtime(hint) => (hint.adopt)(object, &value),
                AnySubscriber::Library(subscriber) => subscriber.adopt(&value),
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(self.state.get_or_init(Box::default))
    }
}

fn put(info: &mut Info, key: &str, value: &str) {
    info.set(key, value).expect("the hint comes from an info object or a table");
}

/// Asks the subscribers in order until all have accepted one value. Each may change it once.
fn negotiate(subscribers: usize, value: &str, mut ask: impl FnMut(usize, &str) -> Answer) -> Option<String> {
    let (mut value, mut accepted, mut has_changed) = (value.to_owned(), 0, vec![false; subscribers]);
    for subscriber in (0..subscribers).cycle() {
        match ask(subscriber, &value) {
            Answer::Reject => return None,
            Answer::Change(other) if other != value => {
                if std::mem::replace(&mut has_changed[subscriber], true) {
                    return None;
                }
                (value, accepted) = (other, 1);
            }
            _ => accepted += 1,
        }
        if accepted == subscribers {
            break;
        }
    }
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn within(bounds: &[(u32, u32)], value: &str) -> Option<String> {
        negotiate(bounds.len(), value, |subscriber, value| match value.parse::<u32>() {
            Ok(number) => {
                Answer::Change(number.clamp(bounds[subscriber].0, bounds[subscriber].1).to_string())
            }
            Err(_) => Answer::Reject,
        })
    }

    #[test]
    fn a_changed_value_goes_back_to_those_who_accepted_the_old_one() {
        assert_eq!(within(&[(0, 50), (10, 20)], "99").as_deref(), Some("20"));
        assert_eq!(within(&[(30, 50), (10, 20)], "40"), None);
        assert_eq!(within(&[(0, 50)], "many"), None);
    }

    #[test]
    fn a_word_is_found_as_users_type_it() {
        assert_eq!(one_of(SCOPES, " Session\r\n"), Answer::Change("session".into()));
        assert_eq!(one_of(SCOPES, "sessions"), Answer::Reject);
    }
}
