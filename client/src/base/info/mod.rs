//! Info objects: text values under text keys, kept in the order in which the keys were first set.
//!
//! ```
//! let mut info = outrigger::Info::new();
//! info.set("mpi_assert_no_any_tag", "true")?;
//! info.set("mpi_error_range", "group")?;
//! assert_eq!(info.get("mpi_error_range"), Some("group"));
//! assert_eq!(info.nth(0)?, "mpi_assert_no_any_tag");
//! # Ok::<(), outrigger::Error>(())
//! ```
//!
//! [`hints`](crate::hints) tells what an object does with them.

mod table;

use std::fmt;

use self::table::Table;
use crate::{Class, Error, Result, ensure};

/// `MPI_Info`: a list of keys with values. A clone is `MPI_Info_dup`, and an empty one serves as
/// `MPI_INFO_NULL`.
#[derive(Clone, Default)]
pub struct Info(Option<Box<Table>>);

impl Info {
    /// The bytes in the longest key. With C's terminator, it fills `MPI_MAX_INFO_KEY`.
    pub const MAX_KEY: usize = 255;
    /// The bytes in the longest value.
    pub const MAX_VALUE: usize = 1024;

    /// `MPI_Info_create`: an empty list, which allocates nothing.
    pub const fn new() -> Info {
        Info(None)
    }

    /// A list of the library's own hints, whose keys are distinct and within the limits.
    pub(crate) fn of<'a>(hints: impl IntoIterator<Item = (&'a str, &'a str)>) -> Info {
        let mut info = Info::new();
        hints.into_iter().for_each(|(key, value)| info.0.get_or_insert_default().set(key, value));
        info
    }

    /// Gives [`Class::InfoKey`] for a key that is empty or too long. To [`Info::get`], such a key is just
    /// absent.
    pub fn check_key(key: &str) -> Result<()> {
        let (length, most) = (key.len(), Info::MAX_KEY);
        ensure!((1..=most).contains(&length), InfoKey, "a key has 1 to {most} bytes, not {length}");
        Ok(())
    }

    /// `MPI_Info_get_string`: the value of `key`, if it is set. Keys are case-sensitive.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.as_ref()?.get(key)
    }

    /// `MPI_Info_set`. A key that is already set keeps its position. A bad key gives [`Class::InfoKey`], and
    /// too long a value [`Class::InfoValue`].
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        Info::check_key(key)?;
        let most = Info::MAX_VALUE;
        ensure!(value.len() <= most, InfoValue, "the value of {key:?} is longer than {most} bytes");
        self.0.get_or_insert_default().set(key, value);
        Ok(())
    }

    /// `MPI_Info_delete`. A key that is not set gives [`Class::InfoNokey`].
    pub fn delete(&mut self, key: &str) -> Result<()> {
        Info::check_key(key)?;
        let removed = self.0.as_mut().and_then(|table| table.remove(key));
        removed.ok_or_else(|| Error::new(Class::InfoNokey, format!("{key:?}")))?;
        self.0.take_if(|table| table.len() == 0);
        Ok(())
    }

    /// `MPI_Info_get_nkeys`: the number of keys.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |table| table.len())
    }

    /// Whether no key is set.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// `MPI_Info_get_nthkey`: the key at `index`, from 0.
    pub fn nth(&self, index: usize) -> Result<&str> {
        ensure!(index < self.len(), Arg, "there is no key number {index} among {}", self.len());
        Ok(self.entry(index).0)
    }

    /// The keys with their values.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        (0..self.len()).map(|index| self.entry(index))
    }

    fn entry(&self, index: usize) -> (&str, &str) {
        self.0.as_ref().expect("it has a key").nth(index)
    }
}

impl PartialEq for Info {
    fn eq(&self, other: &Info) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Info {}

impl fmt::Debug for Info {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_keep_the_order_in_which_they_were_first_set() -> Result<()> {
        let mut info = Info::new();
        for (key, value) in [("z", "1"), ("a", "2"), ("m", ""), ("z", "3")] {
            info.set(key, value)?;
        }
        info.delete("a")?;
        assert_eq!(info.iter().collect::<Vec<_>>(), [("z", "3"), ("m", "")]);
        assert_eq!((info.nth(1)?, info.get("z"), info.get("a")), ("m", Some("3"), None));
        Ok(())
    }

    #[test]
    fn any_mix_of_sets_and_deletes_leaves_what_a_plain_list_would_have() -> Result<()> {
        let (mut info, mut list) = (Info::new(), Vec::<(String, String)>::new());
        for step in 0..3000_usize {
            let (key, value) = ((step * step / 7 % 101).to_string(), step.to_string());
            let is_shrinking = step / 500 % 2 == 1;
            match list.iter().position(|(other, _)| *other == key) {
                Some(index) if is_shrinking || step % 3 == 0 => info.delete(&list.remove(index).0)?,
                None if is_shrinking => assert_eq!(info.get(&key), None),
                found => {
                    info.set(&key, &value)?;
                    match found {
                        Some(index) => list[index].1 = value,
                        None => list.push((key, value)),
                    }
                }
            }
            assert!(info.iter().eq(list.iter().map(|(key, value)| (&**key, &**value))));
            assert!(list.iter().all(|(key, value)| info.get(key) == Some(value)));
        }
        Ok(())
    }

    #[test]
    fn each_mistake_has_its_class() {
        let mut info = Info::new();
        let (key, value) = ("k".repeat(Info::MAX_KEY), "v".repeat(Info::MAX_VALUE));
        info.set(&key, &value).unwrap();
        assert_eq!(info.set("", "v").unwrap_err().class(), Class::InfoKey);
        assert_eq!(info.set(&(key + "k"), "v").unwrap_err().class(), Class::InfoKey);
        assert_eq!(info.set("k", &(value + "v")).unwrap_err().class(), Class::InfoValue);
        assert_eq!(info.delete("k").unwrap_err().class(), Class::InfoNokey);
        assert_eq!(info.nth(1).unwrap_err().class(), Class::Arg);
    }
}
