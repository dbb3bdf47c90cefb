// SPDX-License-Identifier: GPL-2.0

//! A list that can be walked while its lock is dropped now and then.

use kernel::list::{List, ListArc, ListItem};
use kernel::sync::ArcBorrow;

/// How many items of a long list are handled each time that its lock is held.
pub(crate) const WALK_BATCH: usize = 256;

/// A list with a bookmark, which stays between the same two items while others come and go.
pub(crate) struct MarkedList<T: ListItem> {
    /// The items before the bookmark, and those after it.
    pub(crate) parts: [List<T>; 2],
}

impl<T: ListItem> Default for MarkedList<T> {
    fn default() -> Self {
        let parts = [List::new(), List::new()];
        Self { parts }
    }
}

impl<T: ListItem> MarkedList<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.parts.iter().all(List::is_empty)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = ArcBorrow<'_, T>> {
        Iterator::chain(self.parts[0].iter(), &self.parts[1])
    }

    #[inline]
    pub(crate) fn front(&self) -> Option<ArcBorrow<'_, T>> {
        (self.parts[0].iter().next()).or_else(|| self.parts[1].iter().next())
    }

    pub(crate) fn push_front(&mut self, item: ListArc<T>) {
        self.parts[0].push_front(item);
    }

    #[inline]
    pub(crate) fn push_back(&mut self, item: ListArc<T>) {
        self.parts[1].push_back(item);
    }

    #[inline]
    pub(crate) fn pop_front(&mut self) -> Option<ListArc<T>> {
        let [before, after] = &mut self.parts;
        (if before.is_empty() { after } else { before }).pop_front()
    }

    /// Moves every item to the back of `other`.
    pub(crate) fn drain_into(&mut self, other: &mut List<T>) {
        (self.parts.iter_mut()).for_each(|part| other.push_all_back(part));
    }

    /// Does the step `number` of [`walk_list`]. Returns whether any item is left to visit.
    pub(crate) fn step(&mut self, number: usize, mut visit: impl FnMut(&T)) -> bool {
        let [before, after] = &mut self.parts;
        if number == 0 {
            before.push_all_back(after);
            core::mem::swap(before, after);
        }
        for item in core::iter::from_fn(|| after.pop_front()).take(WALK_BATCH) {
            visit(&item);
            before.push_back(item);
        }
        !after.is_empty()
    }
}

/// Repeats `step`, which takes the lock and calls [`MarkedList::step`]. Walks must not overlap.
///
/// The walk also ends if the list keeps growing ahead of it.
pub(crate) fn walk_list(step: impl FnMut(usize) -> bool) {
    (0..(1 << 24) / WALK_BATCH).all(step);
}
