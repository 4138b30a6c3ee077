//! The order of Debian's versions, `[EPOCH:]UPSTREAM[-REVISION]`, as deb-version(7) defines it.

use std::cmp::Ordering;

/// Which of two versions is newer.
pub fn compare(one: &str, other: &str) -> Ordering {
    let orders = parts(one).into_iter().zip(parts(other)).map(|(one, other)| compare_part(one, other));
    orders.fold(Ordering::Equal, Ordering::then)
}

fn parts(version: &str) -> [&str; 3] {
    let (epoch, rest) = version.split_once(':').unwrap_or(("", version));
    let (upstream, revision) = rest.rsplit_once('-').unwrap_or((rest, ""));
    [epoch, upstream, revision]
}

/// Text and numbers take turns.
fn compare_part(mut one: &str, mut other: &str) -> Ordering {
    while !one.is_empty() || !other.is_empty() {
        let order = take_text(&mut one).cmp(&take_text(&mut other));
        let order = order.then(take_number(&mut one).cmp(&take_number(&mut other)));
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}

/// The ranks of the leading characters: `~` before the end, then letters, then all others.
fn take_text(rest: &mut &str) -> Vec<i32> {
    let (text, after) = rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
    *rest = after;
    let ranks = text.bytes().map(|byte| match byte {
        b'~' => -1,
        _ if byte.is_ascii_alphabetic() => byte.into(),
        _ => i32::from(byte) + 256,
    });
    ranks.chain([0]).collect()
}

/// The leading digits, after their count, so that numbers of any length compare.
fn take_number<'a>(rest: &mut &'a str) -> (usize, &'a str) {
    let (digits, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    *rest = after;
    let digits = digits.trim_start_matches('0');
    (digits.len(), digits)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn versions_are_in_dpkgs_order() {
        let written = "1.0 1.00 1.0-0 1.0~rc1 1.0~~ 1.0a 1.0+b1 1.0. 1.0-1 1.0-1~bpo12+1 1.0-1ubuntu2 1.0-10 1.10 1.9 0:1.0 \
                       1:0.1 2.36-9+deb12u14 2.36-9+deb12u4 1.0-a-1 99999999999999999999999 1.0A 1";
        let mut versions = Vec::from_iter(written.split_whitespace());
        versions.sort_by(|one, other| super::compare(one, other));
        for [one, other] in versions.array_windows() {
            let relation = if super::compare(one, other).is_eq() { "eq" } else { "lt" };
            let agreed = Command::new("dpkg").args(["--compare-versions", one, relation, other]).status().unwrap();
            assert!(agreed.success(), "{one} {relation} {other}");
        }
    }
}
