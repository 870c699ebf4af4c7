//! Arguments that mean something only in some ranks.

use outrigger::Result;

use super::{FromC, convert};

/// An argument that is converted, and so checked, only if the binding asks for it.
pub struct Later<C>(C, &'static str);

convert! {
    [C] (value: C, name) -> Later<C> { Ok(Later(value, name)) }
}

impl<C: Copy> Later<C> {
    pub fn get<T: FromC<C>>(&self) -> Result<T> {
        // SAFETY: the conversion's promise.
        unsafe { T::from_c(self.0, self.1) }
    }
}
