//! The records of pax headers: `LENGTH KEY=VALUE` and a line break, where the value may hold any bytes.

use std::io;
use std::time::Duration;

/// What a global header may set for all later members.
const DEFAULTS: [&str; 5] = ["uid", "gid", "uname", "gname", "mtime"];

/// Keys and values in the archive's order. Of two with one key, the later counts.
#[derive(Clone, Default)]
pub struct Records(Vec<(String, Vec<u8>)>);

impl Records {
    /// Reads the content of a pax header.
    pub fn parse(mut content: &[u8]) -> io::Result<Records> {
        let mut records = Records::default();
        while content.first().is_some_and(|byte| *byte != 0) {
            let (key, value) =
                take_record(&mut content).ok_or_else(|| io::Error::other("a pax record is malformed"))?;
            records.add(key, value);
        }
        Ok(records)
    }

    /// Adds a record, which counts in place of any earlier one with its key.
    pub fn add(&mut self, key: &str, value: &[u8]) {
        self.0.push((key.to_owned(), value.to_vec()));
    }

    /// These records, with those of `base` for the keys that they lack.
    pub fn over(mut self, mut base: Records) -> Records {
        base.0.append(&mut self.0);
        base
    }

    /// Takes over what a global header sets.
    pub fn take_defaults(&mut self, global: &Records) -> io::Result<()> {
        // Some programs apply these to every member, and others to none.
        if let Some(key) = ["path", "linkpath", "size"].into_iter().find(|key| global.get(key).is_some()) {
            return Err(io::Error::other(format!("a global header sets `{key}` for all members")));
        }
        for (key, value) in global.iter().filter(|(key, _)| DEFAULTS.contains(key)) {
            if value.len() > 256 {
                return Err(malformed(key));
            }
            self.0.retain(|(other, _)| other != key);
            self.add(key, value);
        }
        Ok(())
    }

    /// Whether there is no record.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Every record, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_slice()))
    }

    /// A key's value. An empty one takes an earlier one back.
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.iter().rfind(|(other, _)| *other == key).map(|(_, value)| value).filter(|value| !value.is_empty())
    }

    /// A key's number, or else that in the header's own `field`.
    pub fn number_or(&self, key: &str, field: &[u8]) -> io::Result<u64> {
        self.get(key).map_or_else(|| super::number(field), |value| decimal(value).ok_or_else(|| malformed(key)))
    }

    /// The same for a time, which may have a fraction. One before 1970 is zero.
    pub fn time_or(&self, key: &str, field: &[u8]) -> io::Result<Duration> {
        match self.get(key) {
            Some([b'-', ..]) => Ok(Duration::ZERO),
            Some(value) => time(value).ok_or_else(|| malformed(key)),
            None if field.first() == Some(&0xff) => Ok(Duration::ZERO),
            None => super::number(field).map(Duration::from_secs),
        }
    }
}

fn take_record<'a>(content: &mut &'a [u8]) -> Option<(&'a str, &'a [u8])> {
    let space = content.iter().position(|byte| *byte == b' ')?;
    let (record, rest) = content.split_at_checked(decimal(&content[..space])?.try_into().ok()?)?;
    let record = record.get(space + 1..)?.strip_suffix(b"\n")?;
    let equals = record.iter().position(|byte| *byte == b'=')?;
    *content = rest;
    Some((str::from_utf8(&record[..equals]).ok()?, &record[equals + 1..]))
}

/// A whole number in decimal digits.
pub fn decimal(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn time(value: &[u8]) -> Option<Duration> {
    let text = str::from_utf8(value).ok()?;
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    Some(Duration::new(seconds.parse().ok()?, format!("{fraction:0<9.9}").parse().ok()?))
}

/// The error for a record whose value makes no sense.
pub fn malformed(key: &str) -> io::Error {
    io::Error::other(format!("the pax record `{key}` is malformed"))
}
