//! The predefined datatypes, built at compile time.

use std::ffi::c_char;
use std::mem;
use std::ptr::NonNull;

use super::layout::{Layout, Run};
use super::map::{Map, Markers, Reach};
use super::recipe::Recipe;
use super::{Combiner, Datatype, Definition, Element};

const _: () = assert!(size_of::<std::ffi::c_long>() == 8, "the table below is for 64-bit Unix");

const CHAR: Element = if c_char::MIN == 0 { Element::U8 } else { Element::I8 };

macro_rules! named {
    ($($variant:ident $name:literal $element:expr,)*) => {
        /// The predefined datatypes of MPI 5.0, and those that MPICH adds.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Named {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Named {
            /// Every variant, in the order of their numbers.
            pub const ALL: &[Named] = &[$(Named::$variant,)*];

            /// Its name in C.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Named::$variant => $name,)*
                }
            }

            /// How its values are represented in memory.
            pub const fn element(self) -> Element {
                use Element::*;
                match self {
                    $(Named::$variant => $element,)*
                }
            }
        }

        static INNERS: [Definition; Named::ALL.len()] = [$(Named::$variant.build(),)*];
        static DATATYPES: [Datatype; Named::ALL.len()] =
            [$(Datatype(NonNull::from_ref(&INNERS[Named::$variant as usize])),)*];
    };
}

named! {
    Aint "MPI_AINT" I64,
    Count "MPI_COUNT" I64,
    Offset "MPI_OFFSET" I64,
    Packed "MPI_PACKED" Byte,
    Short "MPI_SHORT" I16,
    Int "MPI_INT" I32,
    Long "MPI_LONG" I64,
    LongLong "MPI_LONG_LONG_INT" I64,
    UnsignedShort "MPI_UNSIGNED_SHORT" U16,
    Unsigned "MPI_UNSIGNED" U32,
    UnsignedLong "MPI_UNSIGNED_LONG" U64,
    UnsignedLongLong "MPI_UNSIGNED_LONG_LONG" U64,
    Float "MPI_FLOAT" F32,
    CFloatComplex "MPI_C_COMPLEX" ComplexF32,
    CxxFloatComplex "MPI_CXX_FLOAT_COMPLEX" ComplexF32,
    Double "MPI_DOUBLE" F64,
    CDoubleComplex "MPI_C_DOUBLE_COMPLEX" ComplexF64,
    CxxDoubleComplex "MPI_CXX_DOUBLE_COMPLEX" ComplexF64,
    Logical "MPI_LOGICAL" Logical4,
    Integer "MPI_INTEGER" I32,
    Real "MPI_REAL" F32,
    Complex "MPI_COMPLEX" ComplexF32,
    DoublePrecision "MPI_DOUBLE_PRECISION" F64,
    DoubleComplex "MPI_DOUBLE_COMPLEX" ComplexF64,
    Character "MPI_CHARACTER" Character,
    LongDouble "MPI_LONG_DOUBLE" LongDouble,
    CLongDoubleComplex "MPI_C_LONG_DOUBLE_COMPLEX" ComplexLongDouble,
    CxxLongDoubleComplex "MPI_CXX_LONG_DOUBLE_COMPLEX" ComplexLongDouble,
    FloatInt "MPI_FLOAT_INT" FloatInt,
    DoubleInt "MPI_DOUBLE_INT" DoubleInt,
    LongInt "MPI_LONG_INT" LongInt,
    TwoInt "MPI_2INT" IntInt,
    ShortInt "MPI_SHORT_INT" ShortInt,
    LongDoubleInt "MPI_LONG_DOUBLE_INT" LongDoubleInt,
    TwoReal "MPI_2REAL" FloatFloat,
    TwoDoublePrecision "MPI_2DOUBLE_PRECISION" DoubleDouble,
    TwoInteger "MPI_2INTEGER" IntInt,
    CBool "MPI_C_BOOL" Bool,
    CxxBool "MPI_CXX_BOOL" Bool,
    Wchar "MPI_WCHAR" WideCharacter,
    Int8 "MPI_INT8_T" I8,
    Uint8 "MPI_UINT8_T" U8,
    Char "MPI_CHAR" CHAR,
    SignedChar "MPI_SIGNED_CHAR" I8,
    UnsignedChar "MPI_UNSIGNED_CHAR" U8,
    Byte "MPI_BYTE" Byte,
    Int16 "MPI_INT16_T" I16,
    Uint16 "MPI_UINT16_T" U16,
    Int32 "MPI_INT32_T" I32,
    Uint32 "MPI_UINT32_T" U32,
    Int64 "MPI_INT64_T" I64,
    Uint64 "MPI_UINT64_T" U64,
    Logical1 "MPI_LOGICAL1" Logical1,
    Integer1 "MPI_INTEGER1" I8,
    Logical2 "MPI_LOGICAL2" Logical2,
    Integer2 "MPI_INTEGER2" I16,
    Real2 "MPI_REAL2" F16,
    Logical4 "MPI_LOGICAL4" Logical4,
    Integer4 "MPI_INTEGER4" I32,
    Real4 "MPI_REAL4" F32,
    Complex4 "MPI_COMPLEX4" ComplexF16,
    Logical8 "MPI_LOGICAL8" Logical8,
    Integer8 "MPI_INTEGER8" I64,
    Real8 "MPI_REAL8" F64,
    Complex8 "MPI_COMPLEX8" ComplexF32,
    Logical16 "MPI_LOGICAL16" Logical16,
    Integer16 "MPI_INTEGER16" I128,
    Real16 "MPI_REAL16" F128,
    Complex16 "MPI_COMPLEX16" ComplexF64,
    Complex32 "MPI_COMPLEX32" ComplexF128,
    CFloat16 "MPIX_C_FLOAT16" F16,
    Bfloat16 "MPIX_BFLOAT16" Bf16,
    Lb "MPI_LB" Byte,
    Ub "MPI_UB" Byte,
}

impl Named {
    /// The types of the value and the index, if this is a pair of them.
    pub(super) const fn pair(self) -> Option<[Named; 2]> {
        use Named::*;
        Some(match self {
            FloatInt => [Float, Int],
            DoubleInt => [Double, Int],
            LongInt => [Long, Int],
            TwoInt => [Int, Int],
            ShortInt => [Short, Int],
            LongDoubleInt => [LongDouble, Int],
            TwoReal => [Real, Real],
            TwoDoublePrecision => [DoublePrecision, DoublePrecision],
            TwoInteger => [Integer, Integer],
            _ => return None,
        })
    }

    /// How many numbers of one size fill its extent. It is aligned as one of them.
    pub(super) const fn numbers(self) -> usize {
        use Element::*;
        let complex =
            matches!(self.element(), ComplexF16 | ComplexF32 | ComplexF64 | ComplexF128 | ComplexLongDouble);
        if complex || self.pair().is_some() { 2 } else { 1 }
    }

    /// Its size in external32, where `long` and `wchar_t` are narrower than here.
    pub(super) const fn external_size(self) -> usize {
        match (self, self.pair()) {
            (_, Some([value, index])) => value.external_size() + index.external_size(),
            (Named::Long | Named::UnsignedLong, _) => 4,
            (Named::Wchar, _) => 2,
            _ => self.element().size(),
        }
    }

    const fn build(self) -> Definition {
        let mut map = Map::EMPTY;
        match self {
            Named::Lb => map.markers.low = Some(0),
            Named::Ub => map.markers.high = Some(0),
            // A constant function cannot drop a map, and the empty one owns nothing.
            _ => mem::forget(mem::replace(&mut map, self.map())),
        }
        let bounds = map.bounds().expect("a predefined datatype is small");
        Definition::new(map, bounds, Recipe::empty(Combiner::Named), Some(self), false)
    }

    /// The type map of any but the markers `Lb` and `Ub`.
    const fn map(self) -> Map {
        let align = self.element().size() / self.numbers();
        let (size, end, elements) = match self.pair() {
            Some([value, index]) => {
                (value.element().size() + index.element().size(), align + index.element().size(), 2)
            }
            None => (self.element().size(), self.element().size(), 1),
        };
        Map {
            layout: match self {
                Named::ShortInt => Layout::fixed(&[Run { offset: 0, end: 2 }, Run { offset: 4, end: 6 }]),
                _ => Layout::run(size),
            },
            data: Some(Reach { low: 0, high: end as isize }),
            padded: None,
            markers: Markers::NONE,
            align,
            elements,
            external_size: self.external_size(),
            basic: Some(self),
        }
    }
}

impl Datatype {
    /// A predefined datatype.
    #[inline]
    pub const fn named(named: Named) -> &'static Datatype {
        &DATATYPES[named as usize]
    }

    /// `MPI_BYTE`.
    #[inline]
    pub const fn byte() -> &'static Datatype {
        Datatype::named(Named::Byte)
    }
}
