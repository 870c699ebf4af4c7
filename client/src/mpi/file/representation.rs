//! How data is stored in a file: as in memory, in external32, or as the program's own functions have it.

use std::fmt;
use std::str::FromStr;
use std::sync::{Mutex, OnceLock};

use super::transfer::Direction;
use crate::base::buffer::Buffer;
use crate::base::threads::lock;
use crate::{Class, Datatype, Error, Named, Result, ensure};

/// A data representation: how the elements of a view are stored in the file. Its name parses to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Representation {
    /// As in memory.
    Native,
    /// The same as `Native`, since all nodes of a job are alike.
    Internal,
    /// MPI's portable format.
    External32,
    /// One that the program has [registered](Representation::register).
    Custom(&'static Custom),
}

/// Some basic elements on their way between a buffer and a file.
pub struct Batch<'a> {
    /// The start of the whole buffer. A conversion for a write must only read it.
    pub base: *mut u8,
    /// The datatype of the buffer's items.
    pub datatype: &'a Datatype,
    /// How many basic elements of the buffer come before these.
    pub position: usize,
    /// How many basic elements these are.
    pub count: usize,
    /// The elements as they are in the file, one after another.
    pub stored: &'a mut [u8],
}

/// `MPI_Datarep_conversion_function`. It runs on the calling thread in a blocking call, and else on one of the
/// library's.
pub type Conversion = Box<dyn Fn(Batch<'_>) -> Result<()> + Send + Sync>;

/// A representation that the program defines.
pub struct Custom {
    name: String,
    size_of: Box<dyn Fn(Named) -> Result<usize> + Send + Sync>,
    sizes: [OnceLock<usize>; Named::ALL.len()],
    read: Option<Conversion>,
    write: Option<Conversion>,
}

impl Custom {
    /// `size_of` gives the size of a basic type in the file. Where a conversion is `None`, data is
    /// stored as it is in memory.
    pub fn new(
        name: &str,
        size_of: impl Fn(Named) -> Result<usize> + Send + Sync + 'static,
        read: Option<Conversion>,
        write: Option<Conversion>,
    ) -> Custom {
        Custom {
            name: name.to_owned(),
            size_of: Box::new(size_of),
            sizes: [const { OnceLock::new() }; _],
            read,
            write,
        }
    }

    fn conversion(&self, direction: Direction) -> Option<&Conversion> {
        if direction == Direction::Read { &self.read } else { &self.write }.as_ref()
    }

    fn size(&self, named: Named) -> Result<usize> {
        if let Some(&size) = self.sizes[named as usize].get() {
            return Ok(size);
        }
        let size = (self.size_of)(named)?;
        ensure!(size > 0, Conversion, "{} takes no bytes in {self:?}", named.name());
        Ok(*self.sizes[named as usize].get_or_init(|| size))
    }

    /// How many of an item's elements fit so many bytes of the file, and the bytes that they take there.
    fn fit(&self, datatype: &Datatype, room: usize) -> Result<(usize, usize)> {
        let (mut fitted, mut is_full) = (Ok((0, 0)), false);
        datatype.signature(1, &mut |named, count| {
            if !is_full {
                fitted = fitted.clone().and_then(|(elements, bytes)| {
                    let size = self.size(named)?;
                    let taken = count.min((room - bytes) / size);
                    is_full = taken < count;
                    Ok((elements + taken, bytes + taken * size))
                });
            }
        });
        fitted
    }

    fn item_size(&self, datatype: &Datatype) -> Result<usize> {
        Ok(self.fit(datatype, usize::MAX)?.1)
    }

    /// Converts the whole elements in `stored`, which starts at the buffer's item `first`. Gives their
    /// size in memory.
    fn convert(
        &self,
        direction: Direction,
        buffer: &Buffer<'_>,
        first: usize,
        stored: &mut [u8],
    ) -> Result<usize> {
        let datatype = buffer.datatype();
        let (each, size) = self.fit(datatype, usize::MAX)?;
        let count = stored.len() / size * each + self.fit(datatype, stored.len() % size)?.0;
        if let Some(conversion) = self.conversion(direction).filter(|_| count > 0) {
            conversion(Batch { base: buffer.base(), datatype, position: first * each, count, stored })?;
        }
        Ok(datatype.bytes_in(count).expect("the elements are the buffer's"))
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Custom) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Custom {}

impl fmt::Debug for Custom {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(out)
    }
}

/// Those that the program has registered. They last as long as the process.
static REGISTERED: Mutex<Vec<Representation>> = Mutex::new(Vec::new());

fn find(registered: &[Representation], name: &str) -> Option<Representation> {
    let predefined = [Representation::Native, Representation::Internal, Representation::External32];
    let custom = registered.iter().copied().find(|custom| custom.name() == name);
    custom.or_else(|| predefined.into_iter().find(|known| known.name().eq_ignore_ascii_case(name)))
}

impl Representation {
    /// `MPI_Register_datarep`: from now on, parsing its name gives it. A name that parses already is refused with
    /// [`Class::DupDatarep`].
    pub fn register(custom: Custom) -> Result<Representation> {
        let mut registered = lock(&REGISTERED);
        ensure!(find(&registered, &custom.name).is_none(), DupDatarep, "{custom:?} is taken");
        let representation = Representation::Custom(Box::leak(Box::new(custom)));
        registered.push(representation);
        Ok(representation)
    }

    /// The name that `MPI_File_get_view` gives.
    pub fn name(self) -> &'static str {
        match self {
            Representation::Native => "native",
            Representation::Internal => "internal",
            Representation::External32 => "external32",
            Representation::Custom(custom) => &custom.name,
        }
    }

    pub(super) fn converts(self, direction: Direction) -> bool {
        match self {
            Representation::Custom(custom) => custom.conversion(direction).is_some(),
            _ => self == Representation::External32,
        }
    }

    /// A datatype that has the size, bounds and holes of this one in a file.
    pub(super) fn lay_out(self, datatype: &Datatype) -> Result<Datatype> {
        match self {
            Representation::External32 => datatype.with_sizes(&|basic| basic.external32_size(1)),
            Representation::Custom(custom) => datatype.with_sizes(&|basic| custom.item_size(basic)),
            _ => Ok(datatype.clone()),
        }
    }

    /// The length of a buffer's items in a file.
    pub(super) fn bytes_of(self, buffer: &Buffer<'_>, direction: Direction) -> Result<usize> {
        let (datatype, count) = (buffer.datatype(), buffer.count());
        let custom = match self {
            Representation::External32 => return datatype.external32_size(count),
            Representation::Custom(custom) => custom,
            _ => return Ok(buffer.bytes()),
        };
        let size = custom.item_size(datatype)?;
        let is_possible = self.converts(direction) || size == datatype.size();
        ensure!(
            is_possible,
            Conversion,
            "{datatype:?} takes {size} bytes in {custom:?}, which can't convert it"
        );
        size.checked_mul(count)
            .ok_or_else(|| Error::new(Class::Count, "the items are more than a file can hold"))
    }

    /// Fills `stored` with so many items of the buffer, from its `first`. The representation converts.
    pub(super) fn encode(
        self,
        buffer: &Buffer<'_>,
        first: usize,
        items: usize,
        stored: &mut [u8],
    ) -> Result<()> {
        if let Representation::Custom(custom) = self {
            return custom.convert(Direction::Write, buffer, first, stored).map(drop);
        }
        // SAFETY: the buffer's maker vouched for its items, and `stored` lies apart from them.
        unsafe { buffer.datatype().pack_external32(buffer.part(first, items).base(), items, stored, &mut 0) }
    }

    /// The reverse, where the last item may be cut short. Gives how many bytes of data the buffer got.
    pub(super) fn decode(
        self,
        buffer: &Buffer<'_>,
        first: usize,
        items: usize,
        stored: &mut [u8],
    ) -> Result<usize> {
        if let Representation::Custom(custom) = self {
            return custom.convert(Direction::Read, buffer, first, stored);
        }
        let datatype = buffer.datatype();
        let mut packed = vec![0; items * datatype.size()];
        let filled = datatype.decode_external32(items, &mut &*stored, &mut packed);
        buffer.unpack(first * datatype.size(), &packed[..filled]);
        Ok(filled)
    }
}

impl FromStr for Representation {
    type Err = Error;

    /// The name of a [registered](Representation::register) one, or of a predefined one in any letter case.
    fn from_str(name: &str) -> Result<Representation> {
        find(&lock(&REGISTERED), name).ok_or_else(|| {
            Error::new(Class::UnsupportedDatarep, format!("{name:?} is not native, internal or external32"))
        })
    }
}
