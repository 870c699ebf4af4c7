//! The sequence of basic types in a datatype, without their places. A pair counts as two elements.

use super::{Combiner, Datatype, Named};

impl Datatype {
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

    /// Measures a prefix of the packed stream in other units than it is given in.
    fn measure(
        &self,
        amount: usize,
        from: fn(&Datatype) -> usize,
        to: fn(&Datatype) -> usize,
    ) -> Option<usize> {
        if amount == 0 {
            return Some(0);
        }
        let mut measured = amount.checked_div(from(self))?.checked_mul(to(self))?;
        let mut rest = amount % from(self);
        if rest == 0 {
            return Some(measured);
        }
        for (field, count) in self.fields() {
            if rest <= from(field) * count {
                return measured.checked_add(field.measure(rest, from, to)?);
            }
            rest -= from(field) * count;
            measured = measured.checked_add(to(field) * count)?;
        }
        None
    }

    /// Calls `visit(type, count)` on the stretches of one basic type in `count` items, in packed order.
    pub(crate) fn signature(&self, count: usize, visit: &mut impl FnMut(Named, usize)) {
        match self.inner().map.basic {
            _ if self.size() == 0 => {}
            Some(basic) if basic.pair().is_none() => visit(basic, self.elements() * count),
            _ => {
                for _ in 0..count {
                    self.fields().for_each(|(field, count)| field.signature(count, visit));
                }
            }
        }
    }

    /// The datatypes whose signatures, each some times over, make up this one's. A basic type has none.
    fn fields(&self) -> impl Iterator<Item = (&Datatype, usize)> {
        let recipe = &self.inner().recipe;
        let members = self.as_named().and_then(Named::pair).into_iter().flatten();
        let blocks = recipe.datatypes.iter().enumerate().map(|(i, old)| match recipe.combiner {
            Combiner::Struct => (old, recipe.counts[1 + i] as usize),
            _ => (old, self.size().checked_div(old.size()).unwrap_or(0)),
        });
        members.map(|member| (Datatype::named(member), 1)).chain(blocks)
    }
}
