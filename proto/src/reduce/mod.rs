//! The arithmetic of MPI's built-in reductions, on arrays of one predefined type.
//!
//! Ranks and daemons run the same kernels, so a result does not depend on who computed it. The
//! numbers of [`Element`] and [`Operator`] travel in frames.

mod atomic;
mod kernels;
mod number;
mod quad;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x87;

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

            /// The variant that has this number, if any.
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
        /// A signed integer of 8 bits.
        I8,
        /// A signed integer of 16 bits.
        I16,
        /// A signed integer of 32 bits.
        I32,
        /// A signed integer of 64 bits.
        I64,
        /// A signed integer of 128 bits.
        I128,
        /// An unsigned integer of 8 bits.
        U8,
        /// An unsigned integer of 16 bits.
        U16,
        /// An unsigned integer of 32 bits.
        U32,
        /// An unsigned integer of 64 bits.
        U64,
        /// IEEE half precision.
        F16,
        /// IEEE single precision.
        F32,
        /// IEEE double precision.
        F64,
        /// IEEE quadruple precision.
        F128,
        /// C's `long double`: 80 bits in 16 bytes on x86-64, and an `F128` on aarch64.
        LongDouble,
        /// A real and an imaginary part, each an `F16`.
        ComplexF16,
        /// A real and an imaginary part, each an `F32`.
        ComplexF32,
        /// A real and an imaginary part, each an `F64`.
        ComplexF64,
        /// A real and an imaginary part, each an `F128`.
        ComplexF128,
        /// A real and an imaginary part, each a `LongDouble`.
        ComplexLongDouble,
        /// C's `bool`.
        Bool,
        /// A byte with no type.
        Byte,
        /// Fortran's logical of 1 byte. In all logicals any value but 0 is true, and results are 0 or 1.
        Logical1,
        /// Fortran's logical of 2 bytes.
        Logical2,
        /// Fortran's logical of 4 bytes.
        Logical4,
        /// Fortran's logical of 8 bytes.
        Logical8,
        /// Fortran's logical of 16 bytes.
        Logical16,
        /// Fortran's character. C's `char` is an integer.
        Character,
        /// C's `wchar_t`.
        WideCharacter,
        /// A `float` and an `int` index. Each such pair is laid out as a C struct of the two.
        FloatInt,
        /// A `double` and an `int` index.
        DoubleInt,
        /// A `long` and an `int` index.
        LongInt,
        /// An `int` and an `int` index.
        IntInt,
        /// A `short` and an `int` index.
        ShortInt,
        /// A `long double` and an `int` index.
        LongDoubleInt,
        /// A `float` and a `float` index.
        FloatFloat,
        /// A `double` and a `double` index.
        DoubleDouble,
        /// A bfloat16: the high half of an `F32`.
        Bf16,
    }
}

numbered! {
    /// A built-in operation.
    Operator {
        /// The sum.
        Sum,
        /// The product.
        Prod,
        /// The smaller operand.
        Min,
        /// The larger operand.
        Max,
        /// Bitwise and.
        Band,
        /// Bitwise or.
        Bor,
        /// Bitwise exclusive or.
        Bxor,
        /// Logical and.
        Land,
        /// Logical or.
        Lor,
        /// Logical exclusive or.
        Lxor,
        /// The pair with the smaller value, or else with the lower index.
        MinLoc,
        /// The pair with the larger value, or else with the lower index.
        MaxLoc,
        /// The right operand.
        Replace,
        /// The left operand.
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

    /// Whether it is one number that the processor stores with one instruction.
    pub const fn is_scalar(self) -> bool {
        use Element::*;
        self.is_integer() && self.size() <= 8 || matches!(self, F16 | Bf16 | F32 | F64)
    }

    const fn is_integer(self) -> bool {
        use Element::*;
        matches!(self, I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64)
    }
}
