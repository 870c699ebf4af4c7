//! Arrays as C descriptors give them. gfortran and flang lay out the fields that are read here alike.

use std::ffi::c_int;

use smallvec::SmallVec;

use crate::text::Characters;
use crate::{Pointer, sentinels};

#[repr(C)]
struct Descriptor {
    start: Pointer,
    element_bytes: usize,
    version: c_int,
    rank: u8,
    dimensions: [Dimension; 0],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Dimension {
    lower_bound: isize,
    /// -1 for the last of an array of assumed size.
    extent: isize,
    stride: isize,
}

/// The address of an array's first element, or what C has for it.
#[inline(always)]
pub unsafe fn start(descriptor: Pointer) -> Pointer {
    // SAFETY: the program's promise.
    sentinels::buffer(unsafe { (*descriptor.cast::<Descriptor>()).start })
}

pub unsafe fn characters(descriptor: Pointer) -> Characters {
    // SAFETY: the program's promise.
    let descriptor = unsafe { &*descriptor.cast::<Descriptor>() };
    (descriptor.start, descriptor.element_bytes as c_int)
}

#[inline(always)]
unsafe fn dimensions<'a>(descriptor: Pointer) -> (usize, &'a [Dimension]) {
    let descriptor = descriptor.cast::<Descriptor>();
    // SAFETY: a descriptor ends in as many dimensions as its rank.
    unsafe {
        let first = (&raw const (*descriptor).dimensions).cast();
        ((*descriptor).element_bytes, std::slice::from_raw_parts(first, (*descriptor).rank.into()))
    }
}

#[inline(always)]
pub unsafe fn is_contiguous(descriptor: Pointer) -> bool {
    // SAFETY: the program's promise.
    let (element_bytes, dimensions) = unsafe { dimensions(descriptor) };
    // SAFETY: likewise.
    let has_memory = || unsafe { !(*descriptor.cast::<Descriptor>()).start.is_null() };
    match dimensions {
        [] => true,
        [only] if only.stride == element_bytes as isize => true,
        // Ranks pass an array that is not allocated where the call ignores it. Its dimensions are then anything.
        _ => !has_memory() || lie_together(element_bytes, dimensions),
    }
}

#[inline(never)]
fn lie_together(element_bytes: usize, dimensions: &[Dimension]) -> bool {
    let mut bytes = element_bytes as isize;
    let follows_on = |&Dimension { extent, stride, .. }| {
        let follows = stride == bytes || extent == 1 || extent == -1;
        bytes = bytes.wrapping_mul(extent);
        follows
    };
    dimensions.iter().all(follows_on) || element_bytes == 0 || dimensions.iter().any(|it| it.extent == 0)
}

/// An array whose elements do not lie together.
pub struct Section {
    start: *mut u8,
    pub element_bytes: usize,
    /// Each one's extent and stride, with those that continue each other joined.
    dimensions: SmallVec<[(usize, isize); 4]>,
}

impl Section {
    pub unsafe fn of(descriptor: Pointer) -> Section {
        // SAFETY: the program's promise.
        let (start, (element_bytes, given)) = unsafe { (start(descriptor).cast(), dimensions(descriptor)) };
        let mut dimensions = SmallVec::<[(usize, isize); 4]>::new();
        for &Dimension { extent, stride, .. } in given.iter().filter(|it| it.extent > 1) {
            match dimensions.last_mut() {
                Some((count, step)) if *count as isize * *step == stride => *count *= extent as usize,
                _ => dimensions.push((extent as usize, stride)),
            }
        }
        Section { start, element_bytes, dimensions }
    }

    /// The distance from each element to the next, if that is always the same.
    pub fn stride(&self) -> Option<isize> {
        if let [(_, stride)] = self.dimensions[..] { Some(stride) } else { None }
    }

    pub fn bytes(&self) -> usize {
        self.dimensions.iter().map(|&(extent, _)| extent).product::<usize>() * self.element_bytes
    }

    /// Visits each run of memory in the order of the elements, with its place among their bytes.
    pub fn runs(&self, mut visit: impl FnMut(*mut u8, std::ops::Range<usize>)) {
        let (run, outer) = match self.dimensions.split_first() {
            Some((&(extent, stride), outer)) if stride == self.element_bytes as isize => (extent, outer),
            _ => (1, &self.dimensions[..]),
        };
        let (bytes, mut address) = (run * self.element_bytes, self.start);
        let mut indices = SmallVec::<[usize; 4]>::from_elem(0, outer.len());
        for place in (0..self.bytes()).step_by(bytes) {
            visit(address, place..place + bytes);
            for (index, &(extent, stride)) in indices.iter_mut().zip(outer) {
                (*index, address) = (*index + 1, address.wrapping_offset(stride));
                if *index < extent {
                    break;
                }
                (*index, address) = (0, address.wrapping_offset(-stride * extent as isize));
            }
        }
    }
}
