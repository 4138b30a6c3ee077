//! Which board takes which work. These are pure functions of what each board is doing and what each request allows.
//!
//! Work waits in one queue until a board is free for it, so a slow or lost board holds up only what it has begun. A
//! busy board takes on another cell of the same benchmark, to interleave them, if there is plenty for all or no sibling
//! will be free sooner.

use boardrig_board::measure::BoardClaim;
use std::cmp::Reverse;
use std::time::Instant;

/// With this many times more cells waiting for each board than one board has taken, the farm evens out later.
const PLENTY: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Availability {
    Free,
    /// It expects to be free at this time.
    WorkingUntil(Instant),
    /// Lost, or held by another run. Work that prefers it waits until this time.
    AwayUntil(Instant),
    /// It takes no more work in this run.
    Out,
}

/// Every board's availability at one moment, by slot.
pub struct BoardPolicy<'a> {
    pub boards: &'a [Availability],
    pub now: Instant,
}

impl BoardPolicy<'_> {
    /// Whether the board may take this work, rather than leave it to a better one.
    fn may_take(&self, slot: usize, claim: &BoardClaim) -> bool {
        if !claim.allows(slot) {
            return false;
        }
        if let Some(preferred) = claim.preferred
            && preferred != slot
            && self.is_worth_waiting_for(preferred, claim)
        {
            return false;
        }
        !claim.lost_on.contains(&slot) || !claim.boards.iter().any(|other| self.is_worth_waiting_for(*other, claim))
    }

    fn is_worth_waiting_for(&self, slot: usize, claim: &BoardClaim) -> bool {
        if !claim.allows(slot) || claim.lost_on.contains(&slot) {
            return false;
        }
        match self.boards[slot] {
            Availability::Free | Availability::WorkingUntil(_) => true,
            Availability::AwayUntil(until) => self.now < until,
            Availability::Out => false,
        }
    }

    /// The position of the work that the board takes next. First goes what has brought no board down, then what other
    /// tasks wait for, then what has fewest boards to choose from, and then the longest.
    pub fn pick<'c>(&self, slot: usize, waiting: impl Iterator<Item = (usize, &'c BoardClaim)>) -> Option<usize> {
        let first = waiting.filter(|(_, claim)| self.may_take(slot, claim)).min_by_key(|(_, claim)| {
            let choices = if claim.preferred.is_some() { 1 } else { claim.boards.len() };
            (!claim.lost_on.is_empty(), !claim.is_step, choices, Reverse(claim.expected), claim.order)
        });
        first.map(|(position, _)| position)
    }

    /// Whether a board that interleaves `running` cells adds this one, of which `alike` wait for the same boards.
    pub fn should_join(&self, slot: usize, claim: &BoardClaim, running: usize, alike: usize) -> bool {
        let Availability::WorkingUntil(free_at) = self.boards[slot] else { return false };
        let sibling_is_sooner = claim.boards.iter().any(|other| {
            matches!(self.boards[*other], Availability::WorkingUntil(time) if time < free_at)
                && self.may_take(*other, claim)
        });
        alike >= PLENTY * running * claim.boards.len() || !sibling_is_sooner
    }
}

#[cfg(test)]
mod tests {
    use super::Availability::{AwayUntil, Free, Out, WorkingUntil};
    use super::*;
    use std::time::Duration;

    const MINUTE: Duration = Duration::from_secs(60);

    fn cell(boards: &[usize]) -> BoardClaim {
        BoardClaim { boards: boards.to_vec(), ..BoardClaim::default() }
    }

    fn pick(boards: &[Availability], slot: usize, waiting: &[BoardClaim]) -> Option<usize> {
        BoardPolicy { boards, now: Instant::now() }.pick(slot, waiting.iter().enumerate())
    }

    #[test]
    fn a_board_takes_only_work_that_allows_it() {
        assert_eq!(pick(&[Free, Free], 0, &[cell(&[1])]), None);
        assert_eq!(pick(&[Free, Free], 1, &[cell(&[1])]), Some(0));
    }

    #[test]
    fn steps_go_first_then_narrow_choices_then_long_cells_and_what_lost_a_board_goes_last() {
        let mut waiting = vec![
            BoardClaim { order: 0, lost_on: vec![1], is_step: true, ..cell(&[0]) },
            BoardClaim { order: 1, expected: Some(MINUTE), ..cell(&[0, 1]) },
            BoardClaim { order: 2, expected: Some(MINUTE * 2), ..cell(&[0, 1]) },
            BoardClaim { order: 4, ..cell(&[0]) },
            BoardClaim { order: 3, ..cell(&[0]) },
            BoardClaim { order: 5, is_step: true, ..cell(&[0, 1]) },
        ];
        let mut taken = Vec::new();
        while let Some(position) = pick(&[Free, Free], 0, &waiting) {
            taken.push(waiting.remove(position).order);
        }
        assert_eq!(taken, [5, 3, 4, 2, 1, 0]);
    }

    #[test]
    fn work_waits_for_the_board_of_its_baseline_while_there_is_hope() {
        let now = Instant::now();
        let waiting = [BoardClaim { preferred: Some(1), ..cell(&[0, 1]) }];
        for preferred in [Free, WorkingUntil(now + MINUTE), AwayUntil(now + MINUTE * 60)] {
            assert_eq!(pick(&[Free, preferred], 0, &waiting), None, "{preferred:?}");
        }
        for preferred in [AwayUntil(now), Out] {
            assert_eq!(pick(&[Free, preferred], 0, &waiting), Some(0), "{preferred:?}");
        }
        let refused_by_it = [BoardClaim { preferred: Some(1), ..cell(&[0]) }];
        assert_eq!(pick(&[Free, Free], 0, &refused_by_it), Some(0));
    }

    #[test]
    fn work_returns_to_a_board_that_it_lost_only_if_no_other_is_left() {
        let waiting = [BoardClaim { lost_on: vec![0], preferred: Some(0), ..cell(&[0, 1]) }];
        assert_eq!(pick(&[Free, Free], 0, &waiting), None);
        assert_eq!(pick(&[Free, Free], 1, &waiting), Some(0));
        assert_eq!(pick(&[Free, Out], 0, &waiting), Some(0));
    }

    #[test]
    fn a_busy_board_leaves_a_cell_to_a_sibling_that_is_free_sooner_unless_there_is_plenty() {
        let now = Instant::now();
        let boards = [WorkingUntil(now + MINUTE * 2), WorkingUntil(now + MINUTE)];
        let policy = BoardPolicy { boards: &boards, now };
        assert!(!policy.should_join(0, &cell(&[0, 1]), 1, 5));
        assert!(policy.should_join(0, &cell(&[0, 1]), 1, 6));
        assert!(policy.should_join(0, &cell(&[0]), 1, 1));
        assert!(policy.should_join(1, &cell(&[0, 1]), 1, 1));
    }
}
