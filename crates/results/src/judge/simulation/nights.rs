//! The error rates in `docs/baselines.md`. Each test prints one row of the table there.

use super::lab::{Conditions, Lab};

const SLOWDOWNS: [f64; 3] = [1.1, 1.25, 2.0];

/// Shares of nights, or of slowed cells.
struct Rates {
    /// Unchanged nights that do not exit 0.
    false_alarms: f64,
    /// For each of `SLOWDOWNS`, those that exit 0.
    missed: [f64; 3],
    /// Of a cell on an unchanged night.
    invocations: f64,
}

/// Each baseline serves only `nights_each` nights, so that a lucky one does not decide the result.
fn simulate(name: &str, conditions: Conditions, nights: usize, nights_each: usize) -> Rates {
    let cells = conditions.noise.len();
    let mut lab = Lab::new(1, conditions);
    let mut alarms = 0;
    let mut threshold_alarms = 0;
    let mut attempts = 0;
    let mut invocations = 0;
    let mut doublings_regressed = 0;
    let mut missed = [0; 3];
    let slowed_each = cells.div_ceil(20);
    for _ in 0..nights / nights_each {
        let judge = lab.judge();
        for _ in 0..nights_each {
            let levels = lab.night();
            let night = Vec::from_iter(levels.iter().enumerate().map(|(cell, level)| lab.run(&judge, cell, *level)));
            alarms += u32::from(night.iter().any(|cell| cell.exit != 0));
            threshold_alarms += u32::from(night.iter().any(|cell| cell.fails_threshold));
            attempts += night.iter().map(|cell| cell.attempts).sum::<u32>();
            invocations += night.iter().map(|cell| cell.invocations).sum::<usize>();
            for (cell, level) in levels.iter().enumerate().take(slowed_each) {
                let exits = SLOWDOWNS.map(|factor| lab.run(&judge, cell, level * factor).exit);
                for (missed, exit) in missed.iter_mut().zip(exits) {
                    *missed += u32::from(exit == 0);
                }
                doublings_regressed += u32::from(exits[2] == 3);
            }
        }
    }
    let of_nights = |count: u32| f64::from(count) / nights as f64;
    let of_slowed = |count: u32| of_nights(count) / slowed_each as f64;
    let invocations = invocations as f64 / (nights * cells) as f64;
    let rates = Rates { false_alarms: of_nights(alarms), missed: missed.map(of_slowed), invocations };
    let shares = [rates.false_alarms, of_nights(threshold_alarms)].into_iter().chain(rates.missed);
    let columns: String =
        shares.chain([of_slowed(doublings_regressed)]).map(|one| format!(" {:.1}% |", one * 100.0)).collect();
    println!("| {name} |{columns} {:.2} | {invocations:.1} |", of_nights(attempts) / cells as f64);
    assert!(rates.false_alarms <= 0.01, "{name}: too many false alarms");
    assert_eq!(rates.missed[2], 0.0, "{name}: a doubling passed");
    rates
}

fn small(name: &str, conditions: Conditions) -> Rates {
    simulate(name, conditions, 2000, 2)
}

#[test]
fn a_calm_farm() {
    assert!(small("A calm farm", Conditions::default()).missed[1] == 0.0);
}

#[test]
fn a_baseline_of_one_run() {
    assert!(
        small("A baseline of one run", Conditions { baseline_nights: 1, ..Conditions::default() }).missed[1] == 0.0
    );
}

#[test]
fn drift() {
    small("3% drift", Conditions { drift: 0.03, ..Conditions::default() });
}

#[test]
fn drift_that_all_cells_share() {
    small("3% drift, the same in all cells", Conditions { drift: 0.0, shared_drift: 0.03, ..Conditions::default() });
}

#[test]
fn drift_of_a_single_cell() {
    small("3% drift, one cell", Conditions { drift: 0.03, noise: vec![0.02], ..Conditions::default() });
}

#[test]
fn drift_against_one_run() {
    small("3% drift, a baseline of one run", Conditions { drift: 0.03, baseline_nights: 1, ..Conditions::default() });
}

#[test]
fn one_odd_night() {
    let conditions = Conditions { odd_night: 2.0, ..Conditions::default() };
    assert!(small("One night of the baseline twice as slow", conditions).missed[1] == 0.0);
}

#[test]
fn two_speeds() {
    let conditions = Conditions { second_speed: 1.3, noise: vec![0.01; 5], ..Conditions::default() };
    small("Two speeds, 30% apart", conditions);
}

#[test]
fn two_speeds_against_one_run() {
    let conditions =
        Conditions { second_speed: 1.3, noise: vec![0.01; 5], baseline_nights: 1, ..Conditions::default() };
    small("Two speeds, a baseline of one run", conditions);
}

#[test]
fn two_invocations() {
    small("Two invocations, 4% noise", Conditions { invocations: 2, noise: vec![0.04; 5], ..Conditions::default() });
}

#[test]
fn two_invocations_against_one_run() {
    let conditions = Conditions { invocations: 2, noise: vec![0.04; 5], baseline_nights: 1, ..Conditions::default() };
    small("Two invocations, a baseline of one run", conditions);
}

/// The same nights with `until: verdict`, whose rates must be those of ten invocations, give or take chance.
fn until_verdict(name: &str, conditions: Conditions, nights: usize) -> Rates {
    let fixed = simulate(name, conditions.clone(), nights, 2);
    let name = format!("{name}, `until: verdict`");
    let early = simulate(&name, Conditions { until_verdict: Some(4), ..conditions }, nights, 2);
    for (early, fixed) in early.missed.iter().zip(fixed.missed) {
        assert!(*early <= 1.3 * fixed + 0.005, "{name}: {early} missed, against {fixed}");
    }
    early
}

#[test]
fn a_calm_farm_needs_half_the_invocations_until_its_verdict() {
    assert!(until_verdict("A calm farm", Conditions::default(), 1000).invocations <= 5.0);
}

#[test]
#[ignore = "slow"]
fn farms_until_their_verdicts() {
    let calm = Conditions::default;
    until_verdict("A calm farm", calm(), 10_000);
    until_verdict("3% drift", Conditions { drift: 0.03, ..calm() }, 10_000);
    until_verdict("3% noise, 3% stalls", Conditions { noise: vec![0.03; 5], stalls: 0.03, ..calm() }, 10_000);
    until_verdict("Two speeds, 30% apart", Conditions { second_speed: 1.3, noise: vec![0.01; 5], ..calm() }, 10_000);
}

#[test]
#[ignore = "slow"]
fn a_large_noisy_farm() {
    let conditions = Conditions { noise: [0.01, 0.08].repeat(100), stalls: 0.03, ..Conditions::default() };
    assert!(simulate("200 cells, half with 8% noise; 3% stalls", conditions, 400, 10).missed[1] <= 0.02);
}
