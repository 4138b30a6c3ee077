//! Why a build has to run. The reason is a fact with a type, and becomes a sentence only to be shown.

use boardrig_core::text;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// Why the store has no result that holds for a build.
pub enum Reason {
    CacheIsOff,
    NotBuiltBefore,
    KeyFormatChanged,
    /// These parts of its key differ from those of the task's last build.
    KeyChanged(Vec<String>),
    /// The key is that of the last build, whose entry has been removed.
    NoLongerStored,
    /// There is a result under this key, made with other implicit inputs.
    ImplicitInputsChanged(Vec<String>),
    /// The same, on a board that has changed in these ways.
    BoardChanged(Vec<String>),
    OutputsDamaged,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::CacheIsOff => f.write_str("`cache: false`"),
            Reason::NotBuiltBefore => f.write_str("not built before"),
            Reason::KeyFormatChanged => f.write_str("boardrig's key format changed"),
            Reason::KeyChanged(changes) | Reason::ImplicitInputsChanged(changes) => f.write_str(&text::list(changes)),
            Reason::BoardChanged(changes) => write!(f, "on the board, {}", text::list(changes)),
            Reason::NoLongerStored => f.write_str("its result is no longer stored"),
            Reason::OutputsDamaged => f.write_str("its stored outputs are missing or damaged"),
        }
    }
}

/// Each name that was added, removed or changed, as the start of a reason.
pub fn differences<T: PartialEq>(old: &BTreeMap<String, T>, new: &BTreeMap<String, T>) -> Vec<String> {
    let mut changes = Vec::new();
    for name in BTreeSet::from_iter(old.keys().chain(new.keys())) {
        match (old.get(name), new.get(name)) {
            (None, _) => changes.push(format!("{name} added")),
            (_, None) => changes.push(format!("{name} removed")),
            (old, new) if old != new => changes.push(format!("{name} changed")),
            _ => {}
        }
    }
    changes
}
