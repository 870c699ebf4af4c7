//! Info objects: text values under text keys, kept in the order in which the keys were first set.

use crate::{Class, Error, Result, ensure};

/// A list of hints. An empty one owns no memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info(Vec<(String, String)>);

impl Info {
    /// The bytes in the longest key. With C's terminator, it fills `MPI_MAX_INFO_KEY`.
    pub const MAX_KEY: usize = 255;
    /// The bytes in the longest value.
    pub const MAX_VALUE: usize = 1024;

    pub const fn new() -> Info {
        Info(Vec::new())
    }

    /// Of the library's own hints, whose keys are distinct and within the limits.
    pub(crate) fn of<'a>(hints: impl IntoIterator<Item = (&'a str, &'a str)>) -> Info {
        Info(hints.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }

    /// Tells whether `key` could be set. To [`Info::get`], one that could not is just absent.
    pub fn check_key(key: &str) -> Result<()> {
        let (length, most) = (key.len(), Info::MAX_KEY);
        ensure!((1..=most).contains(&length), InfoKey, "a key has 1 to {most} bytes, not {length}");
        Ok(())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.find(key).map(|index| self.0[index].1.as_str())
    }

    /// A key that is already set keeps its place.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        Info::check_key(key)?;
        let most = Info::MAX_VALUE;
        ensure!(value.len() <= most, InfoValue, "the value of {key:?} is longer than {most} bytes");
        match self.find(key) {
            Some(index) => value.clone_into(&mut self.0[index].1),
            None => self.0.push((key.to_owned(), value.to_owned())),
        }
        Ok(())
    }

    pub fn delete(&mut self, key: &str) -> Result<()> {
        Info::check_key(key)?;
        self.0.remove(self.find(key).ok_or_else(|| Error::new(Class::InfoNokey, format!("{key:?}")))?);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The key at `index`.
    pub fn nth(&self, index: usize) -> Result<&str> {
        ensure!(index < self.len(), Arg, "there is no key number {index} among {}", self.len());
        Ok(&self.0[index].0)
    }

    /// The keys with their values.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    fn find(&self, key: &str) -> Option<usize> {
        self.0.iter().position(|(other, _)| other == key)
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
