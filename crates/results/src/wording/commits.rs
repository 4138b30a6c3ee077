//! Commits and culprits as sentences.

use super::{abridged, version_change};
use crate::{Bisection, Cause, CommitRange, Culprit, Step};
use boardrig_core::text;
use std::fmt::{self, Display, Formatter};

const MAX_SUBJECTS: usize = 3;
/// In characters.
const MAX_SUBJECT: usize = 72;

/// `source app 1a2b3c4d5e6f..6f5e4d3c2b1a, 5 commits: "Fuse the loops", …`.
impl Display for CommitRange {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{} {:.12}..{:.12}, ", self.source.replacen('/', " ", 1), self.from, self.to)?;
        match (self.added, self.removed) {
            (0, removed) => write!(f, "{} back", text::count(removed, "commit"))?,
            (added, 0) => write!(f, "{}", text::count(added, "commit"))?,
            (added, removed) => write!(f, "{} in place of {removed}", text::count(added, "commit"))?,
        }
        let subjects = text::list(self.newest.iter().take(MAX_SUBJECTS).map(|commit| quoted(&commit.subject)));
        let listed = if self.added == 0 { self.removed } else { self.added };
        write!(f, ": {subjects}{}", if listed > MAX_SUBJECTS { ", …" } else { "" })
    }
}

/// A commit's subject in quotes, cut short if it is long.
pub fn quoted(subject: &str) -> String {
    let ending = if subject.chars().count() > MAX_SUBJECT { "…" } else { "" };
    format!("\"{subject:.MAX_SUBJECT$}{ending}\"")
}

/// `latency_ms +12% (10 ms → 11.2 ms)`.
impl Display for Step {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{} {} ({} → {})", self.metric, self.change, self.before, self.after)
    }
}

/// `commit 1a2b3c4d5e6f "Check every index" of source app: latency_ms +12% (…), confirmed against its parent on 4 pairs`.
impl Display for Culprit {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Culprit { from, to, step, untested, .. } = self;
        let pin = if self.pin.starts_with(['.', '/']) { self.pin.clone() } else { self.pin.replacen('/', " ", 1) };
        let pairs = text::count(step.pairs, "pair");
        let Some(subject) = &self.subject else {
            write!(
                f,
                "{pin} {}: {step}, confirmed on {pairs}",
                version_change(&Some(from.clone()), &Some(to.clone()))
            )?;
            if !untested.is_empty() {
                write!(f, "; it could only be measured together with {}", text::list(untested))?;
            }
            return Ok(());
        };
        let subject = quoted(subject);
        if self.is_removal {
            write!(f, "the lack of commit {from:.12} {subject} of {pin}: {step}, confirmed on {pairs}")?;
        } else if untested.is_empty() {
            write!(f, "commit {to:.12} {subject} of {pin}: {step}, confirmed against its parent on {pairs}")?;
        } else {
            write!(f, "commit {to:.12} {subject} of {pin}: {step}, confirmed against {from:.12} on {pairs}")?;
        }
        if !untested.is_empty() {
            let commits = text::list(untested.iter().map(|commit| abridged(commit)));
            write!(f, "; or else a commit in between that cannot be built or run: {commits}")?;
        }
        match &self.merge {
            Some(merge) => write!(f, "; merged by {:.12} {}", merge.id, quoted(&merge.subject)),
            None => Ok(()),
        }
    }
}

impl Bisection {
    /// Each culprit, and then what else there is to say.
    pub fn sentences(&self) -> Vec<String> {
        let mut sentences = Vec::from_iter(self.culprits.iter().map(Culprit::to_string));
        sentences.extend(self.undone.iter().map(|step| format!("not to blame, since another step undoes it: {step}")));
        sentences.extend(self.opposed.iter().map(|step| format!("a step the other way: {step}")));
        let lab = match &self.lab[..] {
            [] => "nothing that is recorded of them differs, so a probe is missing".to_owned(),
            causes => text::list(causes.iter().map(Cause::to_string)),
        };
        match (&self.ends, self.ends_differ, &self.stored_change) {
            (Some(ends), Some(false), Some(stored)) => sentences.push(format!(
                "no pin or commit is to blame: the old and the new ones measure alike now, {ends}. \
                 The {stored} came from the board or the lab: {lab}"
            )),
            (Some(ends), Some(false), None) => {
                sentences.push(format!("no pin or commit is to blame: the two ends measure alike, {ends}"));
            }
            (Some(ends), _, Some(stored)) => sentences.push(format!(
                "the pins explain only {} of {stored}, and the rest came from the board or the lab: {lab}",
                ends.change
            )),
            _ => {}
        }
        sentences.extend(self.open.clone());
        sentences
    }
}
