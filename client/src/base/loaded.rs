//! Which of the loaded objects, the program and its libraries, holds an address in this process.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

struct LoadedObject {
    /// As the dynamic linker has it: empty for the program, and relative if the object was opened so.
    name: PathBuf,
    /// What was added to its addresses when it was loaded.
    bias: usize,
    segments: Vec<Range<usize>>,
}

/// The objects that were loaded at one moment.
pub(crate) struct LoadedObjects(Vec<LoadedObject>);

impl LoadedObjects {
    /// Asks the dynamic linker, which takes its lock for that.
    pub fn list() -> LoadedObjects {
        unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
            // SAFETY: `list` is the vector below. The dynamic linker passes an entry whose name is a C string and whose
            // program headers are as many as it says, all valid during this call.
            let (list, info, name, headers) = unsafe {
                let info = &*info;
                let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
                (&mut *list.cast::<Vec<LoadedObject>>(), info, CStr::from_ptr(info.dlpi_name), headers)
            };
            let bias = info.dlpi_addr as usize;
            let segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD).map(|header| {
                let start = bias.wrapping_add(header.p_vaddr as usize);
                start..start.wrapping_add(header.p_memsz as usize)
            });
            let name = OsStr::from_bytes(name.to_bytes()).into();
            list.push(LoadedObject { name, bias, segments: segments.collect() });
            0
        }

        let mut list = Vec::<LoadedObject>::new();
        // SAFETY: `add` takes its last argument for just such a vector.
        unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut list).cast()) };
        LoadedObjects(list)
    }

    /// The path of the object that holds `address`, and the address within it, which is what debug information and
    /// symbol tables go by.
    pub fn find(&self, address: usize) -> Option<(PathBuf, u64)> {
        let object =
            self.0.iter().find(|object| object.segments.iter().any(|part| part.contains(&address)))?;
        let path = if object.name.as_os_str().is_empty() {
            std::env::current_exe()
        } else {
            std::path::absolute(&object.name)
        };
        Some((path.unwrap_or_else(|_| object.name.clone()), address.wrapping_sub(object.bias) as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_found_in_its_object_and_the_stack_in_none() {
        let objects = LoadedObjects::list();
        let (program, within) = objects.find(LoadedObjects::list as *const () as usize).unwrap();
        assert_eq!(program, std::env::current_exe().unwrap());
        assert!(within < program.metadata().unwrap().len());
        assert!(objects.find(&raw const objects as usize).is_none());
    }
}
