//! What boardrig has written to each folder of `out/`, so that it can tell its own files from the user's.

use super::Tree;
use super::table::Table;

/// Each folder's task and files. Folders are relative to the project.
pub struct Exports(pub(super) Table);

impl Exports {
    /// Each folder with its task.
    pub fn all(&self) -> Vec<(String, String)> {
        self.0.list()
    }

    /// Whether the folder was last filled for this task.
    pub fn belongs_to(&self, folder: &str, task: &str) -> bool {
        self.0.get(folder, |[owner, _]| Some(owner == task)).unwrap_or(false)
    }

    /// What was last written to the folder.
    pub fn tree(&self, folder: &str) -> Option<Tree> {
        self.0.get(folder, |[_, tree]| serde_json::from_str(tree).ok())
    }

    /// Notes that the folder now holds these outputs of the task.
    pub fn set(&self, folder: &str, task: &str, tree: &Tree) {
        self.0.set(folder, [task.to_owned(), serde_json::to_string(tree).expect("a tree has string keys")]);
    }

    /// Notes that nothing in the folder is boardrig's any more.
    pub fn remove(&self, folder: &str) {
        self.0.remove(folder);
    }
}
