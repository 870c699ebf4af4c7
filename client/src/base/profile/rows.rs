//! The rows in which one thread counts. A thread that ends leaves them to the next, so they don't grow with churn.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::panic::Location;
use std::sync::Mutex;

use outrigger_proto::shm::profile::{CallPlace, ProfileMemory, SiteRow, StoredText, TrafficKey, TrafficRow};
use rustc_hash::FxHashMap;

use super::callers::Callers;
use crate::base::loaded::LoadedObjects;
use crate::base::threads::lock;

/// Who has made a call.
#[derive(Clone, Copy)]
pub(super) enum Caller {
    /// A return address.
    Code(usize),
    Source(&'static Location<'static>),
    Unknown,
}

#[derive(Default)]
pub(super) struct ThreadRows {
    pub callers: Callers,
    /// By the addresses of the call's name and of its caller. `None` if there was no room.
    sites: FxHashMap<(usize, usize), Option<SiteRow<'static>>>,
    traffic: FxHashMap<TrafficKey, Option<TrafficRow<'static>>>,
}

static SPARE: Mutex<Vec<ThreadRows>> = Mutex::new(Vec::new());

/// Gives the thread's rows up as the thread ends.
struct HandOver;

impl Drop for HandOver {
    fn drop(&mut self) {
        lock(&SPARE).extend(OWN.with_borrow_mut(|own| own.take()));
    }
}

thread_local! {
    /// It has no destructor, so that it still serves the calls of an exit handler.
    static OWN: RefCell<ManuallyDrop<Option<ThreadRows>>> = const { RefCell::new(ManuallyDrop::new(None)) };
    static HAND_OVER: HandOver = const { HandOver };
}

/// Lends this thread's rows. `None` in a signal handler that has interrupted their use.
#[inline]
pub(super) fn with<T>(work: impl FnOnce(&mut ThreadRows) -> Option<T>) -> Option<T> {
    OWN.with(|own| {
        work(own.try_borrow_mut().ok()?.get_or_insert_with(|| {
            let _ = HAND_OVER.try_with(|_| ());
            lock(&SPARE).pop().unwrap_or_default()
        }))
    })
}

/// Stores each text once, for all threads.
fn store(memory: &ProfileMemory, text: &str, is_path: bool) -> Option<StoredText> {
    static STORED: Mutex<BTreeMap<String, Option<StoredText>>> = Mutex::new(BTreeMap::new());

    *lock(&STORED).entry(text.into()).or_insert_with(|| memory.add_text(text, is_path))
}

impl ThreadRows {
    #[inline]
    pub fn site(
        &mut self,
        memory: &'static ProfileMemory,
        call: &'static str,
        caller: Caller,
    ) -> Option<SiteRow<'static>> {
        let address = match caller {
            Caller::Code(address) => address,
            Caller::Source(location) => std::ptr::from_ref(location).addr(),
            Caller::Unknown => 0,
        };
        let key = (call.as_ptr().addr(), address);
        self.sites.get(&key).copied().unwrap_or_else(|| {
            let row = self.add_site(memory, call, caller);
            *self.sites.entry(key).or_insert(row)
        })
    }

    #[cold]
    fn add_site(
        &mut self,
        memory: &'static ProfileMemory,
        call: &'static str,
        caller: Caller,
    ) -> Option<SiteRow<'static>> {
        let name = store(memory, call, false)?;
        let place = match caller {
            Caller::Code(address) => LoadedObjects::list().find(address).and_then(|(object, address)| {
                Some(CallPlace::Code(store(memory, &object.to_string_lossy(), true)?, address))
            }),
            Caller::Source(location) => store(memory, location.file(), true)
                .map(|file| CallPlace::Source(file, location.line().into())),
            Caller::Unknown => return memory.add_site(name, None),
        };
        place
            .and_then(|place| memory.add_site(name, Some(place)))
            .or_else(|| self.site(memory, call, Caller::Unknown))
    }

    pub fn traffic(
        &mut self,
        memory: &'static ProfileMemory,
        key: TrafficKey,
    ) -> Option<TrafficRow<'static>> {
        *self.traffic.entry(key).or_insert_with(|| memory.add_traffic(key))
    }
}
