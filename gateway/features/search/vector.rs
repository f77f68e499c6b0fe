//! Embeddings, kept in a byte for each dimension.

/// A place in the index.
pub(super) type Slot = u32;

/// A fixed size lets the compiler use the processor's paired multiply and add.
const BLOCK: usize = 32;

type Block<T> = [T; BLOCK];

pub(super) struct Vector {
    /// The last is filled up with zeros.
    blocks: Box<[Block<i8>]>,
    norm: f32,
}

impl Vector {
    /// None if it has no direction.
    pub(super) fn new(exact: &[f32]) -> Option<Self> {
        let largest = exact.iter().fold(0_f32, |most, it| most.max(it.abs()));
        let mut blocks = vec![[0; BLOCK]; exact.len().div_ceil(BLOCK)].into_boxed_slice();
        for (component, exact) in blocks.as_flattened_mut().iter_mut().zip(exact) {
            *component = (exact / largest * 127.0).round() as i8;
        }
        let norm =
            blocks.as_flattened().iter().map(|&it| f32::from(it).powi(2)).sum::<f32>().sqrt();
        (norm > 0.0).then_some(Self { blocks, norm })
    }
}

/// The index's vectors, side by side, since a search reads all of them in order.
#[derive(Default)]
pub(super) struct Vectors {
    /// In blocks. A vector of another width is of another model, and is not kept.
    width: usize,
    blocks: Vec<Block<i8>>,
    /// By slot. Zero: it has none.
    norms: Vec<f32>,
}

impl Vectors {
    fn row(&self, slot: usize) -> std::ops::Range<usize> {
        slot * self.width..(slot + 1) * self.width
    }

    pub(super) fn set(&mut self, slot: Slot, vector: &Vector) {
        if self.norms.is_empty() {
            self.width = vector.blocks.len();
        }
        let (row, slot) = (self.row(slot as usize), slot as usize);
        if row.len() == vector.blocks.len() {
            self.norms.resize(self.norms.len().max(slot + 1), 0.0);
            self.blocks.resize(self.blocks.len().max(row.end), [0; BLOCK]);
            self.blocks[row].copy_from_slice(&vector.blocks);
            self.norms[slot] = vector.norm;
        }
    }

    pub(super) fn take(&mut self, slot: Slot) -> Option<Vector> {
        let norm = std::mem::take(self.norms.get_mut(slot as usize)?);
        (norm > 0.0).then(|| Vector { blocks: self.blocks[self.row(slot as usize)].into(), norm })
    }

    /// Of those slots that have a vector of the query's model.
    pub(super) fn cosines(
        &self,
        query: &Vector,
        slots: impl Iterator<Item = Slot>,
    ) -> Vec<(Slot, f32)> {
        let wide = Vec::from_iter(query.blocks.iter().map(|it| it.map(i16::from)));
        let cosine = |slot: Slot| {
            let norm = self
                .norms
                .get(slot as usize)
                .filter(|it| **it > 0.0 && wide.len() == self.width)?;
            Some((
                slot,
                dot(&self.blocks[self.row(slot as usize)], &wide) as f32 / (norm * query.norm),
            ))
        };
        slots.filter_map(cosine).collect()
    }
}

fn dot(a: &[Block<i8>], b: &[Block<i16>]) -> i32 {
    let of_block = |(a, b): (&Block<i8>, &Block<i16>)| {
        a.iter().zip(b).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum::<i32>()
    };
    a.iter().zip(b).map(of_block).fold(0, i32::wrapping_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cosines_are_those_of_the_slots_that_have_a_vector() {
        let vector = |size: usize, at: &[usize]| {
            Vector::new(&Vec::from_iter((0..size).map(|it| f32::from(at.contains(&it))))).unwrap()
        };
        let mut all = Vectors::default();
        all.set(3, &vector(40, &[39]));
        all.set(0, &vector(40, &[0, 1, 2, 39]));
        all.set(1, &vector(8, &[0]));
        assert_eq!(all.cosines(&vector(40, &[39]), 0..5), [(0, 0.5), (3, 1.0)]);
        assert_eq!(all.cosines(&vector(8, &[0]), 0..5), []);
        let taken = all.take(3).unwrap();
        assert_eq!(all.cosines(&taken, 0..5), [(0, 0.5)]);
    }
}
