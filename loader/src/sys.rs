//! System calls, made without libc. None touches `errno`.

use alloc::vec::Vec;
use core::arch::asm;
use core::ops::Deref;
use core::slice;

/// A call's number on x86-64, and on aarch64.
#[derive(Clone, Copy)]
struct Call(usize, usize);

const CLOSE: Call = Call(3, 57);
const CONNECT: Call = Call(42, 203);
const EXECVE: Call = Call(59, 221);
const EXIT_GROUP: Call = Call(231, 94);
const FACCESSAT: Call = Call(269, 48);
const FSTATAT: Call = Call(262, 79);
const GETGID: Call = Call(104, 176);
const GETPID: Call = Call(39, 172);
const GETUID: Call = Call(102, 174);
const GETXATTR: Call = Call(191, 8);
const MMAP: Call = Call(9, 222);
const MUNMAP: Call = Call(11, 215);
const OPENAT: Call = Call(257, 56);
const READ: Call = Call(0, 63);
const READLINKAT: Call = Call(267, 78);
const SENDTO: Call = Call(44, 206);
const SOCKET: Call = Call(41, 198);
const WRITE: Call = Call(1, 64);

const AT_FDCWD: usize = -100_isize as usize;
const CLOEXEC: usize = 0o2000000;
const EINTR: isize = 4;

/// The result, or `None` for an error.
///
/// # Safety
/// The arguments must be valid for the call.
unsafe fn call<const N: usize>(call: Call, given: [usize; N]) -> Option<usize> {
    let Call(_x86_64, _aarch64) = call;
    let [a, b, c, d, e, f] = core::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    loop {
        let result: isize;
        // SAFETY: this is the kernel's convention, and the caller answers for the arguments.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("syscall", inlateout("rax") _x86_64 => result, in("rdi") a, in("rsi") b, in("rdx") c,
                in("r10") d, in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
            #[cfg(target_arch = "aarch64")]
            asm!("svc 0", in("x8") _aarch64, inlateout("x0") a => result, in("x1") b, in("x2") c,
                in("x3") d, in("x4") e, in("x5") f, options(nostack));
        }
        if result != -EINTR {
            return (!(-4095..0).contains(&result)).then_some(result as usize);
        }
    }
}

pub fn terminated(string: &[u8]) -> Vec<u8> {
    [string, b"\0"].concat()
}

pub struct Status {
    /// The device and the inode.
    pub identity: (u64, u64),
    mode: u32,
    owner: (u32, u32),
    size: usize,
}

impl Status {
    /// Of a regular file.
    pub fn of(path: &[u8]) -> Option<Status> {
        Status::at(AT_FDCWD, path)
    }

    fn at(folder: usize, path: &[u8]) -> Option<Status> {
        const AT_EMPTY_PATH: usize = 0x1000;
        let (path, mut words) = (terminated(path), [0_u64; 18]);
        // SAFETY: the path ends in a zero, and `struct stat` has at most 144 bytes.
        unsafe { call(FSTATAT, [folder, path.as_ptr() as _, words.as_mut_ptr() as _, AT_EMPTY_PATH]) }?;
        let (mode, owner) = match cfg!(target_arch = "x86_64") {
            true => (words[3] as u32, ((words[3] >> 32) as u32, words[4] as u32)),
            false => (words[2] as u32, (words[3] as u32, (words[3] >> 32) as u32)),
        };
        let status = Status { identity: (words[0], words[1]), mode, owner, size: words[6] as usize };
        (mode & 0o170000 == 0o100000).then_some(status)
    }
}

pub fn is_same_file(one: &[u8], other: &[u8]) -> bool {
    Status::of(one).zip(Status::of(other)).is_some_and(|(one, other)| one.identity == other.identity)
}

pub fn is_executable(path: &[u8]) -> bool {
    let name = terminated(path);
    // SAFETY: the name ends in a zero.
    unsafe { call(FACCESSAT, [AT_FDCWD, name.as_ptr() as _, 1]) }.is_some() && Status::of(path).is_some()
}

/// Whether a program would run with other rights than this process, and so ignore `LD_PRELOAD`.
pub fn is_privileged(path: &[u8]) -> bool {
    let Some(Status { mode, owner, .. }) = Status::of(path) else { return false };
    let (path, attribute) = (terminated(path), c"security.capability");
    // SAFETY: both names end in a zero, and no value is asked for.
    unsafe {
        mode & 0o4000 != 0 && call(GETUID, []) != Some(owner.0 as usize)
            || mode & 0o2000 != 0 && call(GETGID, []) != Some(owner.1 as usize)
            || call(GETXATTR, [path.as_ptr() as _, attribute.as_ptr() as _]).is_some()
                && call(GETUID, []) != Some(0)
    }
}

pub fn read_link(path: &[u8]) -> Option<Vec<u8>> {
    let (path, mut target) = (terminated(path), Vec::with_capacity(4096));
    // SAFETY: the path ends in a zero, and the kernel fills as much of the capacity as it says.
    unsafe {
        let length = call(READLINKAT, [AT_FDCWD, path.as_ptr() as _, target.as_mut_ptr() as _, 4096])?;
        target.set_len(length);
    }
    Some(target)
}

/// The path of a file, with no links in it.
pub fn real_path(path: &[u8]) -> Option<Vec<u8>> {
    let file = Descriptor::open(path)?;
    read_link(alloc::format!("/proc/self/fd/{}", file.0).as_bytes())
}

pub struct Descriptor(usize);

impl Descriptor {
    pub fn open(path: &[u8]) -> Option<Descriptor> {
        const NONBLOCK: usize = 0o4000;
        Descriptor::open_with(path, CLOEXEC | NONBLOCK)
    }

    fn open_with(path: &[u8], flags: usize) -> Option<Descriptor> {
        let path = terminated(path);
        // SAFETY: the path ends in a zero.
        unsafe { call(OPENAT, [AT_FDCWD, path.as_ptr() as _, flags]) }.map(Descriptor)
    }

    /// Connects to the `SOCK_SEQPACKET` socket with this abstract name.
    pub fn connect(name: &[u8]) -> Option<Descriptor> {
        let address = [&1_u16.to_ne_bytes()[..], b"\0", name].concat();
        // SAFETY: the address has the length that is given.
        unsafe {
            let socket = Descriptor(call(SOCKET, [1, 5 | CLOEXEC])?);
            call(CONNECT, [socket.0, address.as_ptr() as _, address.len()]).map(|_| socket)
        }
    }

    pub fn send(&self, message: &[u8]) -> Option<usize> {
        const NOSIGNAL: usize = 0x4000;
        // SAFETY: the message has the length that is given.
        unsafe { call(SENDTO, [self.0, message.as_ptr() as _, message.len(), NOSIGNAL]) }
    }

    pub fn read(&self, room: &mut [u8]) -> Option<usize> {
        // SAFETY: the room has the length that is given.
        unsafe { call(READ, [self.0, room.as_mut_ptr() as _, room.len()]) }
    }

    pub fn read_all(&self) -> Option<Vec<u8>> {
        let (mut all, mut room) = (Vec::new(), [0; 1024]);
        loop {
            match self.read(&mut room)? {
                0 => return Some(all),
                length => all.extend_from_slice(&room[..length]),
            }
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        unsafe { call(CLOSE, [self.0]) };
    }
}

/// Another name for a folder, which has no unusual characters, and holds for this process even after `exec`.
pub fn alias_of(folder: &[u8]) -> Option<Vec<u8>> {
    const PATH: usize = 0o10000000;
    let kept = core::mem::ManuallyDrop::new(Descriptor::open_with(folder, PATH)?);
    // SAFETY: it takes no arguments.
    Some(alloc::format!("/proc/{}/fd/{}", unsafe { call(GETPID, []) }?, kept.0).into())
}

/// The contents of a regular file.
pub struct Mapping(*const u8, usize);

impl Mapping {
    pub fn of(path: &[u8]) -> Option<Mapping> {
        let file = Descriptor::open(path)?;
        let size = Status::at(file.0, b"")?.size;
        // SAFETY: the kernel picks the address. The mapping is private, and only for reading.
        unsafe { call(MMAP, [0, size, 1, 2, file.0]) }.map(|start| Mapping(start as _, size))
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: it is mapped until the drop. Like the dynamic linker, we take code not to change while it is loaded.
        unsafe { slice::from_raw_parts(self.0, self.1) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing borrows it any more.
        unsafe { unmap(self.0, self.1) }
    }
}

/// New pages, or null.
pub fn map(size: usize) -> *mut u8 {
    // SAFETY: the kernel picks the address. The mapping is private and anonymous.
    unsafe { call(MMAP, [0, size, 3, 0x22, usize::MAX]) }.unwrap_or(0) as _
}

/// # Safety
/// Nothing may use the pages afterwards.
pub unsafe fn unmap(start: *const u8, size: usize) {
    // SAFETY: the caller's.
    unsafe { call(MUNMAP, [start as _, size]) };
}

/// The array of pointers that `exec` takes. Each of the strings must end in a zero.
fn pointers<'a>(strings: impl Iterator<Item = &'a [u8]>) -> Vec<*const u8> {
    strings
        .inspect(|string| assert!(string.ends_with(b"\0")))
        .map(<[u8]>::as_ptr)
        .chain([core::ptr::null()])
        .collect()
}

/// Returns only if it fails. Each argument and variable ends in a zero.
pub fn execute<'a, 'v>(
    path: &[u8],
    args: impl Iterator<Item = &'a [u8]>,
    variables: impl Iterator<Item = &'v [u8]>,
) {
    let (path, args, variables) = (terminated(path), pointers(args), pointers(variables));
    // SAFETY: all strings end in a zero, and both arrays in a null.
    unsafe { call(EXECVE, [path.as_ptr() as _, args.as_ptr() as _, variables.as_ptr() as _]) };
}

pub fn write_error(line: &[u8]) {
    // SAFETY: the line has the length that is given.
    unsafe { call(WRITE, [2, line.as_ptr() as _, line.len()]) };
}

pub fn exit(status: u8) -> ! {
    loop {
        // SAFETY: it takes only a number.
        unsafe { call(EXIT_GROUP, [status.into()]) };
    }
}
