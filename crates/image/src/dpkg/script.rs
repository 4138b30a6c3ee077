//! Writes the calls with which a root's dpkg installs packages.
//!
//! dpkg orders what it configures, but not what it unpacks, and a package's `Pre-Depends` must be configured by then.

use super::deb::Deb;
use super::relation::Providers;
use crate::chroot::{GIVEN, Script};
use crate::content::Content;

/// Packages and which of them each needs, by index.
struct Graph<'a> {
    debs: &'a [&'a Deb],
    providers: Providers,
}

impl<'a> Graph<'a> {
    fn of(debs: &'a [&'a Deb]) -> Self {
        Graph { debs, providers: Providers::of(debs.iter().map(|deb| &deb.stanza)) }
    }

    fn related(&self, index: usize, field: &str) -> Vec<usize> {
        let relations = self.debs[index].stanza.relations(field);
        relations.iter().filter_map(|alternatives| self.providers.meeting(alternatives).first().copied()).collect()
    }

    /// These and all that they need, each after its own needs as far as cycles allow.
    fn closure(&self, tops: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut order = Vec::new();
        let mut is_seen = vec![false; self.debs.len()];
        for top in tops {
            self.visit(top, &mut is_seen, &mut order);
        }
        order
    }

    fn visit(&self, index: usize, is_seen: &mut [bool], order: &mut Vec<usize>) {
        if std::mem::replace(&mut is_seen[index], true) {
            return;
        }
        for needed in [self.related(index, "Pre-Depends"), self.related(index, "Depends")].concat() {
            self.visit(needed, is_seen, order);
        }
        order.push(index);
    }
}

/// The packages that every script may assume, with all that they need.
pub fn essential<'a>(debs: &[&'a Deb]) -> Vec<&'a Deb> {
    let marked = (0..debs.len()).filter(|index| debs[*index].stanza.field("Essential") == "yes");
    Graph::of(debs).closure(marked).into_iter().map(|index| debs[index]).collect()
}

/// `essential` are those of the packages whose files are there already, in a root that had no dpkg.
pub fn install(essential: &[&Deb], debs: &[&Deb]) -> Script {
    let mut text = include_str!("install.sh").to_owned();
    if !essential.is_empty() {
        // They need each other in cycles, and all of them need the accounts and folders of these two.
        for first in ["base-passwd", "base-files"] {
            text += &call(
                "--force-depends --install",
                essential.iter().filter(|deb| deb.stanza.name() == first).map(|deb| path(deb)),
            );
        }
        text += &call("--force-depends --unpack", essential.iter().map(|deb| path(deb)));
        text += "run_dpkg --force-depends --configure --pending\n";
    }
    let mut others = debs.to_vec();
    others.retain(|deb| !essential.iter().any(|done| done.stanza.is_same_package(&deb.stanza)));
    let graph = Graph::of(&others);
    let mut queued = Vec::new();
    let mut unconfigured = Vec::new();
    for index in graph.closure(0..others.len()) {
        let mut first = graph.closure(graph.related(index, "Pre-Depends"));
        first.retain(|needed| unconfigured.contains(needed));
        if !first.is_empty() {
            text += &call("--unpack", queued.drain(..));
            text += &call("--configure", first.iter().map(|needed| others[*needed].stanza.id()));
            unconfigured.retain(|other| !first.contains(other));
        }
        queued.push(path(others[index]));
        unconfigured.push(index);
    }
    text += &call("--unpack", queued.into_iter());
    // By name, since what a vendor has left for the first boot is not to be configured now.
    text += &call("--configure", unconfigured.iter().map(|index| others[*index].stanza.id()));
    text += "run_dpkg --triggers-only --pending\n";
    let files = debs.iter().map(|deb| (file_name(deb), Content::of_item(&deb.item).expect("it is a regular file")));
    Script { text, files: files.collect(), ..Script::default() }
}

/// Nothing, without packages. Their names were checked, and need no quotes.
fn call(action: &str, packages: impl Iterator<Item = String>) -> String {
    let packages = Vec::from_iter(packages);
    if packages.is_empty() { String::new() } else { format!("run_dpkg {action} {}\n", packages.join(" ")) }
}

fn file_name(deb: &Deb) -> String {
    format!("{}.deb", deb.stanza.id())
}

fn path(deb: &Deb) -> String {
    format!("{GIVEN}/{}", file_name(deb))
}
