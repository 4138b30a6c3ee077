//! The states that lie between a good result and a bad one.
//!
//! They form lines, along which one thing changes at a time. The first line changes the pins one after the other. A step
//! of it that moves a git source is a line of commits, and a step of that which is a merge leads to the merged branch.

use super::ingredients::is_path;
use super::restore::{Restorer, State};
use crate::TaskRef;
use crate::driver::bisect::{Space, StateId};
use boardrig_core::{Digest, Result, text};
use boardrig_lock::source::Commit;
use boardrig_results::{Culprit, wording};
use indexmap::IndexSet;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The states of one search. The first two are its ends.
pub struct Between<'p> {
    restorer: Restorer<'p>,
    states: IndexSet<State>,
    ends: [StateId; 2],
    /// The commits that lines have held, by id.
    commits: HashMap<String, Commit>,
    /// For a commit of a merged branch, that merge.
    merges: HashMap<String, Commit>,
    /// What the two results say of their pins, such as a toolchain's versions.
    summaries: [BTreeMap<String, String>; 2],
}

impl<'p> Between<'p> {
    /// Both ends must be complete.
    pub fn new(restorer: Restorer<'p>, ends: [State; 2], summaries: [BTreeMap<String, String>; 2]) -> Result<Self> {
        let [mut good, mut bad] = ends;
        // What only one end has, only its recipes name. It is at hand in every state, and is no step of its own.
        share(&mut good.ingredients, &mut bad.ingredients);
        share(&mut good.commits, &mut bad.commits);
        let mut states = IndexSet::new();
        let ends = [good, bad].map(|state| states.insert_full(state).0);
        let mut between =
            Between { restorer, states, ends, commits: HashMap::new(), merges: HashMap::new(), summaries };
        for pin in between.changes(ends[0], ends[1]) {
            let Some((old, new)) = between.source_between(ends[0], ends[1], &pin) else { continue };
            let history = between.restorer.history(&between.states[ends[1]], &pin)?;
            for commit in [old, new] {
                let help =
                    "deepen a shallow clone; if its history was rewritten, name other ends with `--good` and `--bad`";
                history.resolve(&commit).map_err(|error| error.help(help))?;
                between.commits.insert(commit.clone(), history.commit(&commit)?);
            }
        }
        Ok(between)
    }

    /// The pins that differ, in the order in which a mixture is likeliest to build: tools first, and sources last.
    pub fn changes(&self, from: StateId, to: StateId) -> Vec<String> {
        let [from, to] = [&self.states[from], &self.states[to]];
        let ingredients = from.ingredients.iter().filter(|(name, digest)| to.ingredients.get(*name) != Some(digest));
        let commits = from.commits.iter().filter(|(id, commit)| to.commits.get(*id) != Some(commit));
        let mut names = Vec::from_iter(BTreeSet::from_iter(ingredients.chain(commits).map(|(name, _)| name.clone())));
        names.sort_by_key(|name| (!name.starts_with("toolchain/"), from.commits.contains_key(name), is_path(name)));
        names
    }

    /// The two commits, if this pin is a git source that differs in nothing else.
    fn source_between(&self, from: StateId, to: StateId, pin: &str) -> Option<(String, String)> {
        let [from, to] = [&self.states[from], &self.states[to]];
        if from.ingredients.get(pin) != to.ingredients.get(pin) {
            return None;
        }
        from.commits.get(pin).cloned().zip(to.commits.get(pin).cloned())
    }

    fn line_of_pins(&mut self, from: StateId, to: StateId, pins: &[String]) -> Vec<StateId> {
        let mut line = vec![from];
        let mut state = self.states[from].clone();
        for pin in pins {
            let target = &self.states[to];
            state.ingredients.extend(target.ingredients.get(pin).map(|digest| (pin.clone(), digest.clone())));
            state.commits.extend(target.commits.get(pin).map(|commit| (pin.clone(), commit.clone())));
            line.push(self.states.insert_full(state.clone()).0);
        }
        line
    }

    fn line_of_commits(&mut self, like: StateId, source: &str, commits: Vec<Commit>) -> Vec<StateId> {
        let mut line = Vec::new();
        for commit in commits {
            let mut state = self.states[like].clone();
            state.commits.insert(source.to_owned(), commit.id.clone());
            line.push(self.states.insert_full(state).0);
            self.commits.insert(commit.id.clone(), commit);
        }
        line
    }

    fn is_parent(&self, parent: &str, child: &str) -> bool {
        self.commits.get(child).is_some_and(|child| child.parents.iter().any(|known| known == parent))
    }

    /// What to call the two versions of a pin.
    fn versions(&self, step: [StateId; 2], pin: &str) -> [String; 2] {
        if let [Some(from), Some(to)] = step.map(|state| self.states[state].commits.get(pin))
            && from != to
        {
            return [from.clone(), to.clone()];
        }
        let summaries = self.summaries.each_ref().map(|pins| pins.get(pin));
        let is_git = self.states[step[0]].commits.contains_key(pin);
        match summaries {
            [Some(from), Some(to)] if from != to && !is_git => [from.clone(), to.clone()],
            _ => step.map(|state| self.states[state].ingredients.get(pin).cloned().unwrap_or_default()),
        }
    }

    /// For a git source whose recipe and commit both differ: first the recipe, and then the commit.
    fn line_within_source(&mut self, from: StateId, to: StateId, source: &str) -> Vec<Vec<StateId>> {
        if self.states[from].commits.get(source) == self.states[to].commits.get(source) {
            return Vec::new();
        }
        let between = State { ingredients: self.states[to].ingredients.clone(), ..self.states[from].clone() };
        vec![vec![from, self.states.insert_full(between).0, to]]
    }
}

fn share(one: &mut BTreeMap<String, String>, other: &mut BTreeMap<String, String>) {
    for (name, version) in one.clone() {
        other.entry(name).or_insert(version);
    }
    for (name, version) in other.clone() {
        one.entry(name).or_insert(version);
    }
}

impl<'p> Space<'p> for Between<'p> {
    fn ends(&self) -> [StateId; 2] {
        self.ends
    }

    fn lines_within(&mut self, from: StateId, to: StateId) -> Result<Vec<Vec<StateId>>> {
        let pins = self.changes(from, to);
        let [source] = &pins[..] else {
            return Ok(if pins.is_empty() { Vec::new() } else { vec![self.line_of_pins(from, to, &pins)] });
        };
        let Some((old, new)) = self.source_between(from, to, source) else {
            return Ok(self.line_within_source(from, to, source));
        };
        if self.is_parent(&new, &old) {
            return Ok(Vec::new());
        }
        let is_one_commit = self.is_parent(&old, &new);
        let history = self.restorer.history(&self.states[to], source)?;
        let mut lines = Vec::new();
        if is_one_commit {
            let merge = &self.commits[&new];
            for parent in merge.parents.iter().filter(|parent| **parent != old) {
                let Some(base) = history.merge_base(&old, parent).filter(|base| base != parent) else { continue };
                let branch = history.line(&base, parent)?;
                let outermost = self.merges.get(&merge.id).unwrap_or(merge).clone();
                for commit in &branch[1..] {
                    self.merges.entry(commit.id.clone()).or_insert_with(|| outermost.clone());
                }
                lines.push(branch);
            }
        } else if let Some(base) = history.merge_base(&old, &new) {
            // After a rebase, or from a later commit to an earlier one, the way leads back to where the two parted.
            let mut line = history.line(&base, &old)?;
            line.reverse();
            line.extend(history.line(&base, &new)?.into_iter().skip(1));
            lines.push(line);
        }
        Ok(lines.into_iter().map(|commits| self.line_of_commits(to, source, commits)).collect())
    }

    fn cell(&mut self, state: StateId) -> Result<TaskRef<'p>> {
        let title = self.title(state);
        self.restorer.cell(&self.states[state], title)
    }

    fn key(&self, state: StateId) -> String {
        Digest::of_json(&self.states[state]).short()
    }

    fn title(&self, state: StateId) -> String {
        if let Some(end) = self.ends.iter().position(|end| *end == state) {
            return ["the good end", "the bad end"][end].to_owned();
        }
        let own = &self.states[state];
        let is_of_an_end =
            |id: &String| self.ends.iter().any(|end| self.states[*end].commits.get(id) == own.commits.get(id));
        match own.commits.iter().find(|(id, _)| !is_of_an_end(id)).and_then(|(_, commit)| self.commits.get(commit)) {
            Some(commit) => format!("{:.12} {}", commit.id, wording::quoted(&commit.subject)),
            None => format!("the new {}", text::list(self.changes(self.ends[0], state))),
        }
    }

    fn culprit(&self, [from, to]: [StateId; 2], between: &[StateId], inside: &[StateId]) -> Culprit {
        let mut pins = self.changes(from, to);
        let pin = pins.pop().unwrap_or_default();
        let [old, new] = self.versions([from, to], &pin);
        let mut culprit = Culprit { from: old, to: new, ..Culprit::default() };
        let commits_of = |states: &[StateId]| {
            Vec::from_iter(states.iter().filter_map(|state| self.states[*state].commits.get(&pin).cloned()))
        };
        let on_the_way = commits_of(between);
        let before = on_the_way.last().unwrap_or(&culprit.from);
        if !pins.is_empty() {
            culprit.untested = pins;
        } else if self.is_parent(before, &culprit.to) {
            culprit.subject = Some(self.commits[&culprit.to].subject.clone());
            culprit.merge = self
                .merges
                .get(&culprit.to)
                .map(|merge| boardrig_results::Commit { id: merge.id.clone(), subject: merge.subject.clone() });
            culprit.untested = [on_the_way, commits_of(inside)].concat();
        } else if self.is_parent(on_the_way.first().unwrap_or(&culprit.to), &culprit.from) {
            culprit.subject = Some(self.commits[&culprit.from].subject.clone());
            culprit.is_removal = true;
            culprit.untested = on_the_way;
        } else {
            culprit.is_range = self.states[from].commits.get(&pin) != self.states[to].commits.get(&pin);
        }
        Culprit { pin, ..culprit }
    }
}
