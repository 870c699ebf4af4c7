//! How a file is striped over its servers: finding that out, and choosing it for a new file on Lustre. All of this
//! may block.

use std::fs::{self, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::posix::Descriptor;
use super::system::FileSystem;
use crate::Result;

/// From Lustre's `lustre_user.h`.
const O_LOV_DELAY_CREATE: i32 = libc::O_NOCTTY | libc::O_ASYNC;
const LL_IOC_LOV_SETSTRIPE: u32 = 0x4008_669a;
const LOV_USER_MAGIC_V1: u32 = 0x0bd1_0bd0;
const LOV_USER_MAGIC_V3: u32 = 0x0bd3_0bd0;
const LOV_USER_MAGIC_COMP_V1: u32 = 0x0bd6_0bd0;
const LOV_MIN_STRIPE_SIZE: u64 = 64 << 10;
const LOV_MAX_STRIPE_COUNT: u64 = 2000;
/// Where a composite layout has its number of entries and the entries, how long each is, and where it has the offset
/// of its own layout.
const ENTRY_COUNT_AT: usize = 14;
const ENTRIES_AT: usize = 32;
const ENTRY_BYTES: usize = 48;
const ENTRY_OFFSET_AT: usize = 24;
const XATTR_SIZE_MAX: usize = 64 << 10;

/// Lustre's `lov_user_md_v1`, with which version 3 starts too.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
struct LustreLayout {
    magic: u32,
    pattern: u32,
    object: [u64; 2],
    stripe_size: u32,
    stripe_count: u16,
    first_server: u16,
}

/// Either number is 0 where it is not known, or not asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Striping {
    /// The bytes in a stripe.
    pub unit: u64,
    /// How many servers take the stripes in turn.
    pub factor: u64,
}

impl Striping {
    /// The factor that asks for all servers.
    pub const ALL_SERVERS: u64 = u64::MAX;

    /// Creates a file with this striping, if it asks for any, the file is new, and Lustre agrees.
    pub fn create(self, options: &OpenOptions, path: &Path) -> Option<fs::File> {
        if self == Striping::default()
            || FileSystem::of(&fs::File::open(path.parent()?).ok()?) != FileSystem::Lustre
        {
            return None;
        }
        let file = options.clone().create_new(true).custom_flags(O_LOV_DELAY_CREATE).open(path).ok()?;
        let mut layout = LustreLayout {
            magic: LOV_USER_MAGIC_V1,
            stripe_size: self.unit.next_multiple_of(LOV_MIN_STRIPE_SIZE) as u32,
            stripe_count: if self.factor > LOV_MAX_STRIPE_COUNT { u16::MAX } else { self.factor as u16 },
            first_server: u16::MAX,
            ..LustreLayout::default()
        };
        // SAFETY: this request takes such a layout, and may write to it.
        if unsafe { libc::ioctl(file.as_raw_fd(), LL_IOC_LOV_SETSTRIPE as _, &raw mut layout) } == 0 {
            return Some(file);
        }
        // A file without a layout can't be written, so it makes way for one with the default.
        let _ = fs::remove_file(path);
        None
    }

    /// From the attribute `lustre.lov`. Of a progressive layout it takes the last part, which holds most of a large file.
    fn from_attribute(value: &[u8]) -> Option<Striping> {
        fn at<T: FromBytes>(value: &[u8], offset: usize) -> Option<T> {
            Some(T::read_from_prefix(value.get(offset..)?).ok()?.0)
        }

        let mut start = 0;
        if at(value, 0) == Some(LOV_USER_MAGIC_COMP_V1) {
            let last = usize::from(at::<u16>(value, ENTRY_COUNT_AT)?.checked_sub(1)?);
            start = at::<u32>(value, ENTRIES_AT + last * ENTRY_BYTES + ENTRY_OFFSET_AT)? as usize;
        }
        let layout: LustreLayout = at(value, start)?;
        let is_plain =
            matches!(layout.magic, LOV_USER_MAGIC_V1 | LOV_USER_MAGIC_V3) && layout.stripe_size > 0;
        is_plain.then_some(Striping {
            unit: layout.stripe_size.into(),
            factor: known_factor(layout.stripe_count.into()),
        })
    }
}

/// Larger numbers stand for all servers, however many those are.
fn known_factor(factor: u64) -> u64 {
    if factor > LOV_MAX_STRIPE_COUNT { 0 } else { factor }
}

fn lustre_striping(file: &fs::File) -> Option<Striping> {
    let mut value = vec![0u8; XATTR_SIZE_MAX];
    // SAFETY: the name ends in a null, and the room is that long.
    let bytes = unsafe {
        libc::fgetxattr(file.as_raw_fd(), c"lustre.lov".as_ptr(), value.as_mut_ptr().cast(), value.len())
    };
    Striping::from_attribute(&value[..usize::try_from(bytes).ok()?])
}

impl Descriptor {
    /// What Lustre reports, or else what the program has `asked` for, or else the file's block size. That is the
    /// stripe on GPFS. The unit is never 0.
    pub fn striping(&self, asked: Striping) -> Result<Striping> {
        self.call("measure", |file| {
            if let Some(striping) =
                (self.system == FileSystem::Lustre).then(|| lustre_striping(file)).flatten()
            {
                return Ok(striping);
            }
            let unit = if asked.unit > 0 { asked.unit } else { file.metadata()?.blksize().max(1) };
            Ok(Striping { unit, factor: known_factor(asked.factor) })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(stripe_size: u32, stripe_count: u16) -> Vec<u8> {
        LustreLayout { magic: LOV_USER_MAGIC_V3, stripe_size, stripe_count, ..Default::default() }
            .as_bytes()
            .to_vec()
    }

    #[test]
    fn a_progressive_layout_counts_as_its_last_part() {
        let mut value = vec![0; 128];
        value[..4].copy_from_slice(LOV_USER_MAGIC_COMP_V1.as_bytes());
        value[14..16].copy_from_slice(2u16.as_bytes());
        value[56..60].copy_from_slice(128u32.as_bytes());
        value[104..108].copy_from_slice(160u32.as_bytes());
        value.extend(plain(1 << 20, 1));
        value.extend(plain(4 << 20, u16::MAX));
        assert_eq!(Striping::from_attribute(&value), Some(Striping { unit: 4 << 20, factor: 0 }));
        assert_eq!(Striping::from_attribute(&value[128..]), Some(Striping { unit: 1 << 20, factor: 1 }));
        assert!((0..value.len()).all(|length| Striping::from_attribute(&value[..length]).is_none()));
    }
}
