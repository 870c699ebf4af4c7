//! The few calls of libpmix that a launch needs, loaded at run time.
//!
//! The layouts and constants are those of `libpmix.so.2` from PMIx 2.1 on, so the build needs no header. The library
//! has a thread and state of its own: a process makes one [`PmixClient`], and does not fork while that lives.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::io::{self, ErrorKind};
use std::time::Duration;
use std::{mem, ptr, slice};

use crossbeam_channel::Sender;

use crate::error::invalid;

type Status = c_int;
const SUCCESS: Status = 0;
const ERR_TIMEOUT: Status = -24;
const OPERATION_SUCCEEDED: Status = -157;

const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;

const SCOPE_GLOBAL: u8 = 3;

/// In place of a rank, it stands for the job as a whole.
pub const WHOLE_JOB: u32 = u32::MAX - 1;

/// `pmix_proc_t`
#[derive(Clone, Copy)]
#[repr(C)]
struct ProcessName {
    namespace: [c_char; 256],
    rank: u32,
}

/// `pmix_value_t`
#[repr(C)]
struct RawValue {
    kind: u16,
    data: RawData,
}

#[repr(C)]
union RawData {
    flag: bool,
    number: u32,
    string: *mut c_char,
    bytes: RawBytes,
    /// The size of the largest member.
    room: [usize; 3],
}

/// `pmix_byte_object_t`
#[derive(Clone, Copy)]
#[repr(C)]
struct RawBytes {
    start: *mut u8,
    length: usize,
}

/// `pmix_info_t`
#[repr(C)]
struct Attribute {
    key: [u8; 512],
    directives: u32,
    value: RawValue,
}

impl Attribute {
    fn set(name: &CStr) -> Attribute {
        let (mut key, mut data) = ([0; 512], RawData { room: [0; 3] });
        key[..name.count_bytes()].copy_from_slice(name.to_bytes());
        data.flag = true;
        Attribute { key, directives: 0, value: RawValue { kind: BOOL, data } }
    }
}

/// What a key holds.
pub enum Datum {
    Number(u32),
    /// Those of a string too.
    Bytes(Vec<u8>),
}

/// How far to look for a key.
#[derive(Clone, Copy)]
pub enum Reach {
    /// Among what the server has sent by itself.
    Own,
    /// Among what the server has now.
    Node,
    /// It may wait for the key.
    Job,
}

type Done = unsafe extern "C" fn(Status, *mut c_void);

/// The loaded library.
pub struct Libpmix {
    init: unsafe extern "C" fn(*mut ProcessName, *mut Attribute, usize) -> Status,
    finalize: unsafe extern "C" fn(*const Attribute, usize) -> Status,
    put: unsafe extern "C" fn(u8, *const c_char, *mut RawValue) -> Status,
    commit: unsafe extern "C" fn() -> Status,
    fence:
        unsafe extern "C" fn(*const ProcessName, usize, *const Attribute, usize, Done, *mut c_void) -> Status,
    get: unsafe extern "C" fn(
        *const ProcessName,
        *const c_char,
        *const Attribute,
        usize,
        *mut *mut RawValue,
    ) -> Status,
    error_string: unsafe extern "C" fn(Status) -> *const c_char,
}

impl Libpmix {
    /// It is never unloaded.
    pub fn load(file: &OsStr) -> Result<Libpmix, libloading::Error> {
        use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
        // SAFETY: the user or the launcher has chosen the file, and the standard fixes the calls' types.
        unsafe {
            // The plugins of some builds are not linked with the library, and find only global symbols.
            let library = Library::open(Some(file), RTLD_LAZY | RTLD_GLOBAL)?;
            let calls = Libpmix {
                init: *library.get(b"PMIx_Init")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence_nb")?,
                get: *library.get(b"PMIx_Get")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            };
            mem::forget(library);
            Ok(calls)
        }
    }

    /// Calls the server that the environment names.
    pub fn connect(self) -> io::Result<PmixClient> {
        let mut name = ProcessName { namespace: [0; 256], rank: 0 };
        // SAFETY: it fills in the name, and takes no attributes.
        self.check("PMIx_Init", unsafe { (self.init)(&mut name, ptr::null_mut(), 0) })?;
        Ok(PmixClient { library: self, name })
    }

    fn check(&self, call: &str, status: Status) -> io::Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: it has a constant string for any number.
        let text = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        let kind = if status == ERR_TIMEOUT { ErrorKind::TimedOut } else { ErrorKind::Other };
        Err(io::Error::new(kind, format!("{call} gives {text}")))
    }
}

/// A connection to the launcher's server, which takes it for the task. Dropping it finalizes.
pub struct PmixClient {
    library: Libpmix,
    name: ProcessName,
}

impl PmixClient {
    pub fn rank(&self) -> u32 {
        self.name.rank
    }

    /// All tasks can get it after the next fence.
    pub fn put(&self, key: &str, bytes: &[u8]) -> io::Result<()> {
        let key = CString::new(key)?;
        let bytes = RawBytes { start: bytes.as_ptr().cast_mut(), length: bytes.len() };
        let mut value = RawValue { kind: BYTE_OBJECT, data: RawData { bytes } };
        // SAFETY: it only copies the key and the bytes.
        self.library.check("PMIx_Put", unsafe { (self.library.put)(SCOPE_GLOBAL, key.as_ptr(), &mut value) })
    }

    /// Waits for all tasks, and brings what they have put to every node. It fails with `WouldBlock` after
    /// `patience`, and with `TimedOut` if the server gives up first.
    pub fn fence(&self, patience: Duration) -> io::Result<()> {
        unsafe extern "C" fn done(status: Status, sender: *mut c_void) {
            // SAFETY: it is the sender that is leaked below.
            let _ = unsafe { &*sender.cast::<Sender<Status>>() }.try_send(status);
        }

        // SAFETY: it has no precondition once the client has connected.
        self.library.check("PMIx_Commit", unsafe { (self.library.commit)() })?;
        let (sender, outcome) = crossbeam_channel::bounded::<Status>(1);
        let all = ProcessName { rank: WHOLE_JOB, ..self.name };
        // The library may still use them after our patience has run out.
        let (all, collect, sender) = &*Box::leak(Box::new((all, Attribute::set(c"pmix.collect"), sender)));
        // SAFETY: all arguments live for ever, and `done` only reads the sender.
        let status = unsafe { (self.library.fence)(all, 1, collect, 1, done, ptr::from_ref(sender) as _) };
        let status = match status {
            SUCCESS => outcome.recv_timeout(patience).map_err(|_| ErrorKind::WouldBlock)?,
            OPERATION_SUCCEEDED => SUCCESS,
            failure => failure,
        };
        self.library.check("PMIx_Fence", status)
    }

    /// What a rank has put, or what the launcher tells of it.
    pub fn get(&self, rank: u32, key: &str, reach: Reach) -> io::Result<Datum> {
        let (owner, name, mut found) =
            (ProcessName { rank, ..self.name }, CString::new(key)?, ptr::null_mut());
        let limit = match reach {
            Reach::Own => Some(Attribute::set(c"pmix.optional")),
            Reach::Node => Some(Attribute::set(c"pmix.immediate")),
            Reach::Job => None,
        };
        let (attributes, count) = limit.as_ref().map_or((ptr::null(), 0), |limit| (ptr::from_ref(limit), 1));
        // SAFETY: the arguments outlive the call, which blocks.
        let status = unsafe { (self.library.get)(&owner, name.as_ptr(), attributes, count, &mut found) };
        self.library.check(&format!("PMIx_Get of {key}"), status)?;
        // SAFETY: the call has made the value for us.
        unsafe { take(found) }
            .ok_or_else(|| invalid(format_args!("PMIx has a value of another type for {key}")))
    }
}

impl Drop for PmixClient {
    fn drop(&mut self) {
        // SAFETY: it undoes the one `PMIx_Init`. A failure leaves nothing to do.
        unsafe { (self.library.finalize)(ptr::null(), 0) };
    }
}

/// Copies and frees a value. Before PMIx 4.2 only a macro frees one, and that calls `free` too.
///
/// # Safety
/// It must be null or come from `PMIx_Get`, and is not to be used again.
unsafe fn take(value: *mut RawValue) -> Option<Datum> {
    // SAFETY: the caller's. The kind tells which member is set.
    unsafe {
        let RawValue { kind, data } = value.as_ref()?;
        let (datum, held) = match *kind {
            UINT32 => (Some(Datum::Number(data.number)), ptr::null_mut()),
            STRING if !data.string.is_null() => {
                (Some(Datum::Bytes(CStr::from_ptr(data.string).to_bytes().into())), data.string.cast())
            }
            BYTE_OBJECT if !data.bytes.start.is_null() => {
                let RawBytes { start, length } = data.bytes;
                (Some(Datum::Bytes(slice::from_raw_parts(start, length).into())), start.cast())
            }
            _ => (None, ptr::null_mut()),
        };
        libc::free(held);
        libc::free(value.cast());
        datum
    }
}
