//! Where a language binding keeps its handle for an object that has many owners.

use std::ops::Deref;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;

/// A word in an object, which starts as 0. The binding may ask to be told when the object is gone.
#[derive(Default)]
pub struct ForeignWord {
    word: AtomicUsize,
    on_drop: OnceLock<fn(usize)>,
}

impl ForeignWord {
    /// A word of 0, with no one to notify.
    pub const fn new() -> ForeignWord {
        ForeignWord { word: AtomicUsize::new(0), on_drop: OnceLock::new() }
    }

    /// Has `notify` called with the word by the thread that drops the object. Only the first call counts.
    pub fn on_drop(&self, notify: fn(usize)) {
        self.on_drop.get_or_init(|| notify);
    }
}

impl Deref for ForeignWord {
    type Target = AtomicUsize;

    #[inline]
    fn deref(&self) -> &AtomicUsize {
        &self.word
    }
}

impl Drop for ForeignWord {
    #[inline]
    fn drop(&mut self) {
        if let Some(notify) = self.on_drop.get() {
            notify(*self.word.get_mut());
        }
    }
}
