//! An array that grows without moving, so that a signal handler can read it without a lock.

use std::sync::OnceLock;

/// The length of the first segment. Each later one is twice as long as the one before.
const FIRST: usize = 16;

#[derive(Default)]
pub struct Segments<T>([OnceLock<Box<[T]>>; 28]);

fn place(index: usize) -> (usize, usize) {
    let segment = (index / FIRST + 1).ilog2() as usize;
    (segment, index + FIRST - (FIRST << segment))
}

impl<T: Default> Segments<T> {
    pub const fn new() -> Self {
        Self([const { OnceLock::new() }; _])
    }

    /// The element, if its segment was made.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        let (segment, within) = place(index);
        self.0[segment].get().map(|elements| &elements[within])
    }

    #[inline]
    pub fn make(&self, index: usize) -> &T {
        let (segment, within) = place(index);
        &self.0[segment].get_or_init(|| (0..FIRST << segment).map(|_| T::default()).collect())
            [within]
    }

    /// The elements of the segments that were made, each with its index.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.0.iter().enumerate().flat_map(|(segment, elements)| {
            ((FIRST << segment) - FIRST..).zip(elements.get().into_iter().flatten())
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn each_index_has_an_element_of_its_own() {
        let array = Segments::<Cell<usize>>::new();
        array.make(5000).set(5000);
        assert!(array.get(0).is_none());
        (0..1008).for_each(|index| array.make(index).set(index));
        let set = array.iter().filter(|(index, value)| value.get() == *index);
        assert_eq!(set.count(), 1009);
    }
}
