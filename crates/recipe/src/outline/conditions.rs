//! Tells a pipeline that asks a question, as in `if tool | grep -q ERROR`, from one that does work.
//!
//! The status of a question is its answer. If the tool's own failure counted, "yes" would turn into "no".

use super::{Outline, Pipeline};
use std::ops::Range;

impl Outline {
    /// Whether the pipeline's status is tested, and its last command asks something of the text.
    pub fn is_question(&self, pipeline: &Pipeline) -> bool {
        let last = &pipeline.stages[pipeline.stages.len() - 1];
        if pipeline.is_background || !self.ends_in_question(last) {
            return false;
        }
        let tested = self.with_callees(self.conditions.iter().map(|condition| condition.range.clone()).collect());
        tested.iter().any(|range| holds(range, pipeline))
    }

    /// Whether the script answers the pipeline's failure by failing, as in `… || exit 1`.
    pub fn is_assertion(&self, pipeline: &Pipeline) -> bool {
        self.conditions.iter().any(|condition| {
            self.commands_in(&condition.on_failure).any(|command| command.fails_on_purpose())
                && self.with_callees(vec![condition.range.clone()]).iter().any(|range| holds(range, pipeline))
        })
    }

    fn ends_in_question(&self, stage: &Range<usize>) -> bool {
        // A loop works through its input, whatever its last command is.
        if self.loops.contains(&stage.start) {
            return false;
        }
        let mut range = stage;
        for _ in 0..=self.functions.len() {
            let Some(last) = self.commands_in(range).filter(|command| !command.words.is_empty()).last() else { break };
            match self.body_of(last) {
                Some(body) => range = body,
                None => return last.asks_question(),
            }
        }
        false
    }
}

fn holds(range: &Range<usize>, pipeline: &Pipeline) -> bool {
    range.start <= pipeline.stages[0].start && pipeline.stages[pipeline.stages.len() - 1].end <= range.end
}
