//! The units that metrics are measured in.

/// Spellings of each unit, the first being the one shown; its quantity; and its size in that quantity's base unit.
const UNITS: &[(&[&str], &str, f64)] = &[
    (&["ns"], "time", 1.0),
    (&["us", "µs", "μs", "usec"], "time", 1e3),
    (&["ms", "msec"], "time", 1e6),
    (&["s", "sec", "seconds"], "time", 1e9),
    (&["mW"], "power", 1.0),
    (&["W"], "power", 1e3),
    (&["mJ"], "energy", 1.0),
    (&["J"], "energy", 1e3),
    (&["Hz"], "frequency", 1.0),
    (&["kHz"], "frequency", 1e3),
    (&["MHz"], "frequency", 1e6),
    (&["GHz"], "frequency", 1e9),
    (&["B", "bytes"], "size", 1.0),
    (&["KiB"], "size", 1024.0),
    (&["MiB"], "size", 1_048_576.0),
    (&["°C", "c", "celsius"], "temperature", 1e3),
    (&["millicelsius"], "temperature", 1.0),
    (&["%", "pct"], "share", 1.0),
    (&["fps"], "rate", 1.0),
    (&["/s", "/sec", "/second"], "throughput", 1.0),
    (&["/ms"], "throughput", 1e3),
    (&["/W", "/watt"], "work per power", 1.0),
    (&["/J", "/joule"], "work per energy", 1.0),
];

fn find(unit: &str) -> Option<&'static (&'static [&'static str], &'static str, f64)> {
    UNITS.iter().find(|(spellings, ..)| spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(unit)))
}

/// A value in another unit, if both measure the same thing.
pub fn convert(value: f64, from: &str, to: &str) -> Option<f64> {
    if from == to {
        return Some(value);
    }
    let (from, to) = (find(from)?, find(to)?);
    (from.1 == to.1).then(|| if from.2 >= to.2 { value * (from.2 / to.2) } else { value / (to.2 / from.2) })
}

/// The unit that a name such as `latency_ms`, `tokens_per_s` or `fps` states.
pub fn of_name(metric: &str) -> Option<&'static str> {
    let mut words = metric.rsplit('_');
    let suffix = words.next().filter(|suffix| *suffix != "b" && (*suffix != metric || metric == "fps"))?;
    if words.next() == Some("per") { spelling(&format!("/{suffix}")) } else { spelling(suffix) }
}

/// The spelling that is shown, if it is a known unit.
pub fn spelling(unit: &str) -> Option<&'static str> {
    find(unit).map(|(spellings, ..)| spellings[0])
}

/// What a unit measures, such as `time`.
pub fn quantity(unit: &str) -> Option<&'static str> {
    find(unit).map(|(_, quantity, _)| *quantity)
}
