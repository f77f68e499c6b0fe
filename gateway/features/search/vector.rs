//! An embedding, kept in a byte for each dimension.

pub(super) struct Vector {
    components: Box<[i8]>,
    norm: f32,
}

impl Vector {
    /// None if it has no direction.
    pub(super) fn new(exact: &[f32]) -> Option<Self> {
        let largest = exact.iter().fold(0_f32, |most, it| most.max(it.abs()));
        let components: Box<[i8]> =
            exact.iter().map(|it| (it / largest * 127.0).round() as i8).collect();
        let norm = (dot(&components, &components) as f32).sqrt();
        (norm > 0.0).then_some(Self { components, norm })
    }

    /// None if they are of different models.
    pub(super) fn cosine(&self, other: &Self) -> Option<f32> {
        (self.components.len() == other.components.len())
            .then(|| dot(&self.components, &other.components) as f32 / (self.norm * other.norm))
    }
}

fn dot(a: &[i8], b: &[i8]) -> i32 {
    a.iter().zip(b).fold(0, |sum, (&a, &b)| sum.wrapping_add(i32::from(a) * i32::from(b)))
}
