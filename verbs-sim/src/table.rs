//! Objects by number.

use std::ops::{Index, IndexMut, Range};

use rustix::io::{Errno, Result};

/// Slots are allocated in chunks, since a real driver may choose numbers that lie far apart.
const CHUNK: usize = 64;

/// Hands out the lowest free number, so that numbers are reused as early as they can be.
#[derive(Debug)]
pub(crate) struct Table<T> {
    numbers: Range<u32>,
    chunks: Vec<Vec<Option<T>>>,
}

impl<T> Table<T> {
    pub(crate) fn new(first: u32, capacity: u32) -> Self {
        Self { numbers: first..first + capacity, chunks: Vec::new() }
    }

    /// The lowest free number that `suits`.
    pub(crate) fn vacancy(&self, suits: impl Fn(u32) -> bool) -> Result<u32> {
        let mut numbers = self.numbers.clone();
        numbers.find(|&number| self.get(number).is_none() && suits(number)).ok_or(Errno::NOMEM)
    }

    /// Fills a [vacancy](Self::vacancy).
    pub(crate) fn put(&mut self, number: u32, value: T) {
        let (chunk, slot) = self.place(number);
        if chunk >= self.chunks.len() {
            self.chunks.resize_with(chunk + 1, Vec::new);
        }
        let chunk = &mut self.chunks[chunk];
        if slot >= chunk.len() {
            chunk.resize_with(slot + 1, || None);
        }
        chunk[slot] = Some(value);
    }

    pub(crate) fn insert(&mut self, value: T) -> Result<u32> {
        let number = self.vacancy(|_| true)?;
        self.put(number, value);
        Ok(number)
    }

    pub(crate) fn remove(&mut self, number: u32) -> Option<T> {
        let (chunk, slot) = self.place(number);
        self.chunks.get_mut(chunk)?.get_mut(slot)?.take()
    }

    pub(crate) fn get(&self, number: u32) -> Option<&T> {
        let (chunk, slot) = self.place(number);
        self.chunks.get(chunk)?.get(slot)?.as_ref()
    }

    pub(crate) fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        let (chunk, slot) = self.place(number);
        self.chunks.get_mut(chunk)?.get_mut(slot)?.as_mut()
    }

    /// The numbers that it may hand out.
    pub(crate) fn span(&self) -> Range<u32> {
        self.numbers.clone()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        let chunks = self.span().step_by(CHUNK).zip(&self.chunks);
        let slots = chunks.flat_map(|(first, chunk)| (first..).zip(chunk));
        slots.filter_map(|(number, slot)| Some((number, slot.as_ref()?)))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (u32, &mut T)> {
        let chunks = self.span().step_by(CHUNK).zip(&mut self.chunks);
        let slots = chunks.flat_map(|(first, chunk)| (first..).zip(chunk));
        slots.filter_map(|(number, slot)| Some((number, slot.as_mut()?)))
    }

    fn place(&self, number: u32) -> (usize, usize) {
        let slot = number.wrapping_sub(self.numbers.start) as usize;
        (slot / CHUNK, slot % CHUNK)
    }
}

impl<T> Index<u32> for Table<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        self.get(number).expect("an object outlives those that name it")
    }
}

impl<T> IndexMut<u32> for Table<T> {
    fn index_mut(&mut self, number: u32) -> &mut T {
        self.get_mut(number).expect("an object outlives those that name it")
    }
}
