//! Info objects: text values under text keys, kept in the order in which the keys were first set.

mod table;

use std::fmt;

use self::table::Table;
use crate::{Class, Error, Result, ensure};

/// A list of hints. An empty one owns no memory.
#[derive(Clone, Default)]
pub struct Info(Option<Box<Table>>);

impl Info {
    /// The bytes in the longest key. With C's terminator, it fills `MPI_MAX_INFO_KEY`.
    pub const MAX_KEY: usize = 255;
    /// The bytes in the longest value.
    pub const MAX_VALUE: usize = 1024;

    pub const fn new() -> Info {
        Info(None)
    }

    /// Of the library's own hints, whose keys are distinct and within the limits.
    pub(crate) fn of<'a>(hints: impl IntoIterator<Item = (&'a str, &'a str)>) -> Info {
        let mut info = Info::new();
        hints.into_iter().for_each(|(key, value)| info.0.get_or_insert_default().set(key, value));
        info
    }

    /// Tells whether `key` could be set. To [`Info::get`], one that could not is just absent.
    pub fn check_key(key: &str) -> Result<()> {
        let (length, most) = (key.len(), Info::MAX_KEY);
        ensure!((1..=most).contains(&length), InfoKey, "a key has 1 to {most} bytes, not {length}");
        Ok(())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.as_ref()?.get(key)
    }

    /// A key that is already set keeps its place.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        Info::check_key(key)?;
        let most = Info::MAX_VALUE;
        ensure!(value.len() <= most, InfoValue, "the value of {key:?} is longer than {most} bytes");
        self.0.get_or_insert_default().set(key, value);
        Ok(())
    }

    pub fn delete(&mut self, key: &str) -> Result<()> {
        Info::check_key(key)?;
        let removed = self.0.as_mut().and_then(|table| table.remove(key));
        removed.ok_or_else(|| Error::new(Class::InfoNokey, format!("{key:?}")))?;
        self.0.take_if(|table| table.len() == 0);
        Ok(())
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |table| table.len())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The key at `index`.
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
