//! The arithmetic of MPI's built-in reductions, on arrays of one predefined type.
//!
//! Ranks and daemons run the same kernels, so a result does not depend on who computed it. The
//! numbers of [`Element`] and [`Operator`] travel in frames.

mod atomic;
mod kernels;
#[cfg(target_arch = "x86_64")]
mod long_double;
mod number;
mod quad;
#[cfg(test)]
mod tests;

pub use atomic::{accumulate, compare_and_swap, is_atomic};
pub use kernels::{Kernel, kernel};

macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$about])* $variant,)*
        }

        impl $name {
            /// Every variant, in the order of their numbers.
            pub const ALL: &[$name] = &[$($name::$variant,)*];

            #[inline]
            pub fn from_u8(number: u8) -> Option<$name> {
                $name::ALL.get(usize::from(number)).copied()
            }
        }
    };
}

numbered! {
    /// How a predefined datatype is represented in memory.
    Element {
        I8,
        I16,
        I32,
        I64,
        I128,
        U8,
        U16,
        U32,
        U64,
        F16,
        F32,
        F64,
        /// IEEE quadruple precision.
        F128,
        /// C's `long double`. It can be computed with only on x86-64, where it has 80 bits.
        LongDouble,
        ComplexF16,
        ComplexF32,
        ComplexF64,
        ComplexF128,
        ComplexLongDouble,
        Bool,
        Byte,
        /// Fortran's logicals, by size in bytes. Any value but 0 is true, and results are 0 or 1.
        Logical1,
        Logical2,
        Logical4,
        Logical8,
        Logical16,
        /// Fortran's character. C's `char` is an integer.
        Character,
        WideCharacter,
        /// A value and an index, laid out as a C struct of the two. So are those up to `DoubleDouble`.
        FloatInt,
        DoubleInt,
        LongInt,
        IntInt,
        ShortInt,
        LongDoubleInt,
        FloatFloat,
        DoubleDouble,
        /// The high half of an `F32`.
        Bf16,
    }
}

numbered! {
    /// A built-in operation.
    Operator {
        Sum,
        Prod,
        Min,
        Max,
        Band,
        Bor,
        Bxor,
        Land,
        Lor,
        Lxor,
        MinLoc,
        MaxLoc,
        /// Yields the right operand.
        Replace,
        /// Yields the left operand.
        NoOp,
    }
}

impl Element {
    /// The distance between neighbours in an array, padding included.
    #[inline]
    pub const fn size(self) -> usize {
        use Element::*;
        match self {
            I8 | U8 | Bool | Byte | Logical1 | Character => 1,
            I16 | U16 | F16 | Bf16 | Logical2 => 2,
            I32 | U32 | F32 | ComplexF16 | Logical4 | WideCharacter => 4,
            I64 | U64 | F64 | ComplexF32 | Logical8 | FloatInt | IntInt | ShortInt | FloatFloat => 8,
            I128 | F128 | LongDouble | ComplexF64 | Logical16 | DoubleInt | LongInt | DoubleDouble => 16,
            ComplexF128 | ComplexLongDouble | LongDoubleInt => 32,
        }
    }

    /// Whether MPI allows compare-and-swap on it: equal values have equal bytes.
    pub const fn is_comparable(self) -> bool {
        use Element::*;
        self.is_integer()
            || matches!(self, Bool | Byte | Logical1 | Logical2 | Logical4 | Logical8 | Logical16)
            || matches!(self, Character | WideCharacter)
    }

    const fn is_integer(self) -> bool {
        use Element::*;
        matches!(self, I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64)
    }
}
