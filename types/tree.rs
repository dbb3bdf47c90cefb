// SPDX-License-Identifier: GPL-2.0

//! Walking a tree whose lock is dropped between its entries.

use kernel::rbtree::RBTree;

/// Calls `f` on the first entry of `tree` that follows the key `after`, and returns its key too.
pub(crate) fn entry_after<K: Ord + Copy, V, R>(
    tree: &RBTree<K, V>,
    after: Option<K>,
    f: impl FnOnce(&V) -> R,
) -> Option<(K, R)> {
    let cursor = match after {
        Some(key) => tree.cursor_lower_bound(&key)?,
        None => tree.cursor_front()?,
    };
    let (&key, value) = match cursor.current() {
        (&key, _) if Some(key) == after => cursor.peek_next()?,
        entry => entry,
    };
    Some((key, f(value)))
}

/// Yields the results of `step`, which takes the lock and calls [`entry_after`].
pub(crate) fn walk<K: Copy, R>(
    mut step: impl FnMut(Option<K>) -> Option<(K, R)>,
) -> impl Iterator<Item = R> {
    let mut after = None;
    core::iter::from_fn(move || {
        let (key, result) = step(after)?;
        after = Some(key);
        Some(result)
    })
}
