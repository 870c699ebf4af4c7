//! The kinds of file system that are accessed in different ways.

use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;

use super::transfer::Direction;

/// Values of `f_type`, from statfs(2) and from the file systems that are not part of Linux.
const EXT4: u32 = 0xef53;
const XFS: u32 = 0x5846_5342;
const BTRFS: u32 = 0x9123_683e;
const F2FS: u32 = 0xf2f5_2010;
const TMPFS: u32 = 0x0102_1994;
const OVERLAY: u32 = 0x794c_7630;
const ZFS: u32 = 0x2fc1_2fc1;
const NFS: u32 = 0x6969;
const LUSTRE: u32 = 0x0bd0_0bd0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileSystem {
    /// On a disk of this machine, and cached in pages that mappings and system calls share.
    Disk,
    /// tmpfs or overlayfs.
    Virtual,
    /// It has a cache of its own beside the pages of mappings.
    Zfs,
    Nfs,
    Lustre,
    /// Taken to be shared by the nodes and coherent, as GPFS is.
    Other,
}

impl FileSystem {
    /// That of an open file or directory. This may block.
    pub fn of(file: &fs::File) -> FileSystem {
        let mut status = MaybeUninit::uninit();
        // SAFETY: it is given room for a `statfs`.
        if unsafe { libc::fstatfs(file.as_raw_fd(), status.as_mut_ptr()) } != 0 {
            return FileSystem::Other;
        }
        // SAFETY: it has succeeded, and so has filled that.
        match unsafe { status.assume_init() }.f_type as u32 {
            EXT4 | XFS | BTRFS | F2FS => FileSystem::Disk,
            TMPFS | OVERLAY => FileSystem::Virtual,
            ZFS => FileSystem::Zfs,
            NFS => FileSystem::Nfs,
            LUSTRE => FileSystem::Lustre,
            _ => FileSystem::Other,
        }
    }

    /// Whether accesses go to servers, so that few large ones are much better than many small ones.
    pub fn is_remote(self) -> bool {
        matches!(self, FileSystem::Nfs | FileSystem::Lustre | FileSystem::Other)
    }

    /// Whether an access through a mapping does just what the system call would. Reading a hole that way takes up
    /// space on tmpfs, and on overlayfs a mapping for reading misses what is written after a copy-up.
    pub fn suits_mapping(self, direction: Direction) -> bool {
        self == FileSystem::Disk || self == FileSystem::Virtual && direction == Direction::Write
    }
}
