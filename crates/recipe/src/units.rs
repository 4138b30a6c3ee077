//! Quantities that carry their unit in a recipe or on the command line.
//!
//! A bare number is refused, since `timeout: 10` could mean seconds or minutes. `quantity!` gives each type its parsing.

use schemars::JsonSchema;
use serde::Deserialize;

/// A length of time, such as `90s`, `10m` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Duration(pub std::time::Duration);

/// A number of bytes, such as `64MiB` or `16GB`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

/// A temperature, such as `55C`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Celsius(pub f64);

/// A share, such as `2%`, which stands for 0.02.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Percent(pub f64);

/// A day, such as `2027-01-31`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Date(pub jiff::civil::Date);

impl Date {
    /// In UTC, so that every machine of a lab agrees.
    pub fn today() -> Date {
        Date(jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).date())
    }
}

impl TryFrom<String> for Date {
    type Error = String;

    /// Only spellings that cannot be read in two ways.
    fn try_from(text: String) -> Result<Self, String> {
        const FORMS: [&str; 7] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"];
        let mut dates = FORMS.iter().filter_map(|form| jiff::civil::Date::strptime(form, text.trim()).ok());
        let date = dates.find(|date| date.year() >= 1000).map(Date);
        date.ok_or_else(|| format!("`{text}` is not a date; write the year, the month and the day, like `2027-01-31`"))
    }
}

/// A longer duration would overflow a deadline.
const TEN_YEARS: std::time::Duration = std::time::Duration::from_secs(10 * 365 * 24 * 3600);

fn duration(text: &str) -> Option<Duration> {
    // In lower case, because humantime reads `10M` as ten months.
    humantime::parse_duration(&text.to_lowercase()).ok().filter(|duration| *duration <= TEN_YEARS).map(Duration)
}

fn size(text: &str) -> Option<Size> {
    // A bare `64M` is binary to some tools and decimal to others.
    if !text.ends_with(['B', 'b']) {
        return None;
    }
    let bytes = text.parse::<bytesize::ByteSize>().ok()?.as_u64();
    if bytes < 1 << 60 { Some(Size(bytes)) } else { None }
}

fn celsius(text: &str) -> Option<Celsius> {
    finite(text.strip_suffix(['C', 'c'])?.trim_end_matches('°')).map(Celsius)
}

fn percent(text: &str) -> Option<Percent> {
    finite(text.strip_suffix('%')?).filter(|value| *value >= 0.0).map(|value| Percent(value / 100.0))
}

fn finite(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|value: &f64| value.is_finite())
}

macro_rules! quantity {
    ($name:ident, $parse:ident, $what:literal, $examples:literal) => {
        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $parse(text.trim())
                    .ok_or_else(|| format!("`{text}` is not {}; write it with a unit, like {}", $what, $examples))
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    };
}

quantity!(Duration, duration, "a duration", "`90s` or `10m`");
quantity!(Size, size, "a size", "`64MiB` or `16GB`");
quantity!(Celsius, celsius, "a temperature", "`55C`");
quantity!(Percent, percent, "a percentage", "`2%`");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_need_an_unambiguous_unit() {
        assert_eq!("10M".parse(), Ok(Duration(std::time::Duration::from_secs(600))));
        assert_eq!("1.5s".parse(), Ok(Duration(std::time::Duration::from_millis(1500))));
        assert_eq!("64 MiB".parse(), Ok(Size(64 << 20)));
        assert_eq!("16GB".parse(), Ok(Size(16_000_000_000)));
        assert_eq!("55 °C".parse(), Ok(Celsius(55.0)));
        assert!("90".parse::<Duration>().is_err());
        assert!("64M".parse::<Size>().is_err());
        assert!("55".parse::<Celsius>().is_err());
        assert!("NaN%".parse::<Percent>().is_err());
    }

    #[test]
    fn a_date_is_read_only_where_day_and_month_cannot_be_confused() {
        for written in ["2027-02-03", "2027-2-3", "2027/02/03", "3 Feb 2027", "3 february 2027", "February 3, 2027"] {
            assert_eq!(Date::try_from(written.to_owned()), Ok(Date(jiff::civil::date(2027, 2, 3))), "{written}");
        }
        for written in ["03/02/2027", "03.02.27", "27-02-03", "2027-02-30", "tomorrow", ""] {
            assert!(Date::try_from(written.to_owned()).is_err(), "{written}");
        }
    }
}
