//! The map inside `Files`. Every cell of a matrix may take the same large folder, so copies share their entries and
//! their digest until one of them is changed.

use super::Item;
use boardrig_core::Digest;
use std::collections::{BTreeMap, btree_map};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

/// Items by relative path.
#[derive(Clone, Debug, Default)]
pub struct Items(Arc<Shared>);

#[derive(Clone, Debug, Default)]
struct Shared {
    by_path: BTreeMap<String, Item>,
    digest: OnceLock<Digest>,
}

impl Items {
    pub(super) fn digest(&self) -> Digest {
        let listing = self.iter().map(|(path, item)| (path, &item.entry));
        *self.0.digest.get_or_init(|| Digest::of_json(&Vec::from_iter(listing)))
    }

    pub fn into_values(self) -> impl Iterator<Item = Item> {
        self.into_iter().map(|(_, item)| item)
    }
}

impl Deref for Items {
    type Target = BTreeMap<String, Item>;

    fn deref(&self) -> &Self::Target {
        &self.0.by_path
    }
}

impl DerefMut for Items {
    fn deref_mut(&mut self) -> &mut Self::Target {
        let own = Arc::make_mut(&mut self.0);
        own.digest.take();
        &mut own.by_path
    }
}

impl FromIterator<(String, Item)> for Items {
    fn from_iter<I: IntoIterator<Item = (String, Item)>>(items: I) -> Self {
        Items(Arc::new(Shared { by_path: items.into_iter().collect(), digest: OnceLock::new() }))
    }
}

impl<const N: usize> From<[(String, Item); N]> for Items {
    fn from(items: [(String, Item); N]) -> Self {
        items.into_iter().collect()
    }
}

impl IntoIterator for Items {
    type Item = (String, Item);
    type IntoIter = btree_map::IntoIter<String, Item>;

    fn into_iter(self) -> Self::IntoIter {
        Arc::unwrap_or_clone(self.0).by_path.into_iter()
    }
}

impl<'a> IntoIterator for &'a Items {
    type Item = (&'a String, &'a Item);
    type IntoIter = btree_map::Iter<'a, String, Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
