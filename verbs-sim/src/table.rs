//! Objects by number.

use std::ops::{Index, IndexMut, Range};

use rustix::io::{Errno, Result};

/// Hands out the lowest free number, so that numbers are reused as early as they can be.
#[derive(Debug)]
pub(crate) struct Table<T> {
    numbers: Range<u32>,
    slots: Vec<Option<T>>,
}

impl<T> Table<T> {
    pub(crate) fn new(first: u32, capacity: u32) -> Self {
        Self { numbers: first..first + capacity, slots: Vec::new() }
    }

    /// The lowest free number that `suits`.
    pub(crate) fn vacancy(&self, suits: impl Fn(u32) -> bool) -> Result<u32> {
        let mut numbers = self.numbers.clone();
        numbers.find(|&number| self.get(number).is_none() && suits(number)).ok_or(Errno::NOMEM)
    }

    /// Fills a [vacancy](Self::vacancy).
    pub(crate) fn put(&mut self, number: u32, value: T) {
        let slot = self.slot(number);
        if slot >= self.slots.len() {
            self.slots.resize_with(slot + 1, || None);
        }
        self.slots[slot] = Some(value);
    }

    pub(crate) fn insert(&mut self, value: T) -> Result<u32> {
        let number = self.vacancy(|_| true)?;
        self.put(number, value);
        Ok(number)
    }

    pub(crate) fn remove(&mut self, number: u32) -> Option<T> {
        let slot = self.slot(number);
        self.slots.get_mut(slot)?.take()
    }

    pub(crate) fn get(&self, number: u32) -> Option<&T> {
        self.slots.get(self.slot(number))?.as_ref()
    }

    pub(crate) fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        let slot = self.slot(number);
        self.slots.get_mut(slot)?.as_mut()
    }

    /// A range that covers every number in use.
    pub(crate) fn span(&self) -> Range<u32> {
        self.numbers.start..self.numbers.start + self.slots.len() as u32
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.span().zip(&self.slots).filter_map(|(number, slot)| Some((number, slot.as_ref()?)))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (u32, &mut T)> {
        self.span().zip(&mut self.slots).filter_map(|(number, slot)| Some((number, slot.as_mut()?)))
    }

    fn slot(&self, number: u32) -> usize {
        number.wrapping_sub(self.numbers.start) as usize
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
