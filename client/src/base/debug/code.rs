//! The files of code that a snapshot's stacks refer to.

use std::os::unix::ffi::OsStrExt;

use outrigger_proto::stack::{CodeAddress, CodeFile};

use crate::base::loaded::LoadedObjects;
use crate::base::unwind::own_stack;

pub(crate) struct CodeTable {
    loaded: LoadedObjects,
    pub files: Vec<CodeFile>,
}

impl CodeTable {
    pub fn new() -> CodeTable {
        CodeTable { loaded: LoadedObjects::list(), files: Vec::new() }
    }

    pub fn frames(&mut self, stack: &[usize]) -> Vec<CodeAddress> {
        stack.iter().map(|&address| self.frame(address)).collect()
    }

    /// A place in this library's code. Its source file lies two folders below the library's others.
    pub fn library(&mut self) -> CodeAddress {
        self.frame(own_stack as *const () as usize)
    }

    fn frame(&mut self, address: usize) -> CodeAddress {
        let Some((path, address)) = self.loaded.find(address) else {
            return CodeAddress { file: None, address: address as u64 };
        };
        let name = path.as_os_str().as_bytes();
        let index = self.files.iter().position(|file| file.path == name).unwrap_or_else(|| {
            self.files
                .push(CodeFile { path: name.into(), bytes: path.metadata().ok().map(|facts| facts.len()) });
            self.files.len() - 1
        });
        CodeAddress { file: index.try_into().ok(), address }
    }
}
