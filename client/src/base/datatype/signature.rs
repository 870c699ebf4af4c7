//! Type signatures: the sequence of basic types in a datatype, without their offsets.
//!
//! A pair such as `MPI_DOUBLE_INT` counts as two elements.

use smallvec::SmallVec;

use super::{Combiner, Datatype, Named};

impl Datatype {
    /// `MPI_Get_count`: the items in `bytes` bytes of the packed stream. `None` if the last one is cut, and 0 if the
    /// datatype is empty.
    #[inline]
    pub fn items_in(&self, bytes: usize) -> Option<usize> {
        let size = self.size();
        if size == 0 { Some(0) } else { bytes.is_multiple_of(size).then(|| bytes / size) }
    }

    /// `MPI_Get_elements`: the basic elements in `bytes` bytes of the packed stream. `None` if the
    /// last one is cut.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.measure(bytes, Datatype::size, Datatype::elements)
    }

    /// The bytes that the first `elements` basic elements take. `None` if no count of items has them.
    pub fn bytes_in(&self, elements: usize) -> Option<usize> {
        self.measure(elements, Datatype::elements, Datatype::size)
    }

    fn elements(&self) -> usize {
        self.inner().map.elements
    }

    /// Converts the length of a prefix of the packed stream between bytes and elements. `from` and `to` give
    /// the length of one item in the two units.
    fn measure(
        &self,
        amount: usize,
        from: fn(&Datatype) -> usize,
        to: fn(&Datatype) -> usize,
    ) -> Option<usize> {
        let (mut datatype, mut rest, mut measured) = (self, amount, 0_usize);
        while rest > 0 {
            measured = measured.checked_add(rest.checked_div(from(datatype))?.checked_mul(to(datatype))?)?;
            rest %= from(datatype);
            let mut index = 0;
            while rest > 0 {
                let (field, count) = datatype.field(index)?;
                if rest <= from(field) * count {
                    datatype = field;
                    break;
                }
                rest -= from(field) * count;
                measured = measured.checked_add(to(field) * count)?;
                index += 1;
            }
        }
        Some(measured)
    }

    /// Calls `visit(type, count)` on each sequence of one basic type in `count` items, in packed order.
    pub(crate) fn signature(&self, count: usize, visit: &mut impl FnMut(Named, usize)) {
        // At each level: a datatype, its items that are not finished, and its next field.
        let mut levels = SmallVec::<[(&Datatype, usize, usize); 8]>::from_iter([(self, count, 0)]);
        while let Some((datatype, count, index)) = levels.pop() {
            match (datatype.inner().map.basic, datatype.field(index)) {
                _ if datatype.size() == 0 || count == 0 => {}
                (Some(basic), _) if basic.pair().is_none() => visit(basic, datatype.elements() * count),
                (_, Some((only, each))) if index == 0 && datatype.field(1).is_none() => {
                    levels.push((only, each * count, 0));
                }
                (_, Some((field, each))) => levels.extend([(datatype, count, index + 1), (field, each, 0)]),
                (_, None) => levels.push((datatype, count - 1, 0)),
            }
        }
    }

    /// The signature is a sequence of fields, each a datatype repeated some times. This gives the field at
    /// `index`. A basic type has none.
    fn field(&self, index: usize) -> Option<(&Datatype, usize)> {
        if let Some(members) = self.as_named().and_then(Named::pair) {
            return members.get(index).map(|&member| (Datatype::named(member), 1));
        }
        let recipe = &self.inner().recipe;
        recipe.datatypes.get(index).map(|old| match recipe.combiner {
            Combiner::Struct => (old, recipe.counts[1 + index] as usize),
            _ => (old, self.size().checked_div(old.size()).unwrap_or(0)),
        })
    }
}
