//! When a pool may start a disruptive update, as in `Sat,Sun 02:00-05:00 Europe/Berlin`.

use std::fmt;

use jiff::civil::{Date, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp, ToSpan, ZonedDateTime};

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY: SignedDuration = SignedDuration::from_hours(24);
/// Over two weeks, as a weekly window may fall into the hour that daylight saving skips.
const DAYS_AHEAD: i32 = 15;
const MAX_WINDOWS: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub enum Window {
    /// Open until this time, or for ever if None.
    Open(Option<ZonedDateTime>),
    /// Closed until this time.
    Closed(ZonedDateTime),
    Unreadable(String),
}

struct Weekly {
    /// The weekdays on which the window opens, Monday first.
    days: [bool; 7],
    /// The start and end of each range, as offsets from midnight of such a day.
    hours: Vec<[SignedDuration; 2]>,
    zone: Option<TimeZone>,
}

impl Window {
    pub fn at(text: &str, now: Timestamp) -> Self {
        let mut spans = match parse(text) {
            Ok(all) => Vec::from_iter(all.iter().flat_map(|weekly| weekly.spans_around(now))),
            Err(why) => return Self::Unreadable(why),
        };
        spans.retain(|[start, end]| start < end && end.timestamp() > now);
        spans.sort();
        let mut spans = spans.into_iter();
        match spans.next() {
            None => Self::Unreadable("it never opens".into()),
            Some([start, _]) if start.timestamp() > now => Self::Closed(start),
            Some([_, end]) => {
                let end = spans
                    .fold(end, |end, [start, next]| if start <= end { end.max(next) } else { end });
                Self::Open(Some(end).filter(|end| end.timestamp().duration_since(now) < DAY * 8))
            }
        }
    }

    pub fn changes_at(&self) -> Option<Timestamp> {
        match self {
            Self::Open(Some(time)) | Self::Closed(time) => Some(time.timestamp()),
            _ => None,
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |time: &ZonedDateTime| time.strftime("%a %Y-%m-%dT%H:%M:%S%:z").to_string();
        match self {
            Self::Open(None) => f.write_str("the window is always open"),
            Self::Open(Some(end)) => write!(f, "the window is open until {}", time(end)),
            Self::Closed(start) => write!(f, "the next window opens on {}", time(start)),
            Self::Unreadable(why) => {
                write!(f, "the window cannot be read, so no node is updated: {why}")
            }
        }
    }
}

impl Weekly {
    fn spans_around(&self, now: Timestamp) -> Vec<[ZonedDateTime; 2]> {
        let zone = self.zone.clone().unwrap_or(TimeZone::UTC);
        let today = zone.to_datetime(now).date();
        let dates = (-1..=DAYS_AHEAD).filter_map(|days| today.checked_add(days.days()).ok());
        let is_named = |date: &Date| self.days[date.weekday().to_monday_zero_offset() as usize];
        let spans =
            dates.filter(is_named).flat_map(|date| self.hours.iter().map(move |it| (date, it)));
        let spans = spans.filter_map(|(date, [start, end])| {
            Some([instant(&zone, date, *start, false)?, instant(&zone, date, *end, true)?])
        });
        spans.collect()
    }
}

/// Converts a wall-clock time to an instant. If the time occurs twice, the window covers both.
fn instant(
    zone: &TimeZone,
    date: Date,
    time: SignedDuration,
    is_end: bool,
) -> Option<ZonedDateTime> {
    let wall = date.to_datetime(Time::MIN).checked_add(time).ok()?;
    let found = zone.to_ambiguous_timestamp(wall);
    let last_minute = zone.to_ambiguous_timestamp(wall.checked_sub(1.minute()).ok()?);
    let instant = match found.offset() {
        AmbiguousOffset::Gap { .. } => zone.following(found.earlier().ok()?).next()?.timestamp(),
        _ if is_end && last_minute.is_ambiguous() => found.later().ok()?,
        _ => found.earlier().ok()?,
    };
    Some(instant.to_zoned_datetime(zone.clone()))
}

fn parse(text: &str) -> Result<Vec<Weekly>, String> {
    let parts = text.split([';', '\n']).map(str::trim).filter(|part| !part.is_empty());
    let mut all = Vec::new();
    for part in parts {
        all.push(parse_one(part).map_err(|why| format!("in {:?}, {why}", shortened(part)))?);
        if all.iter().map(|weekly| weekly.hours.len()).sum::<usize>() > MAX_WINDOWS {
            return Err(format!("it has over {MAX_WINDOWS} windows"));
        }
    }
    let zones = Vec::from_iter(all.iter().filter_map(|weekly| weekly.zone.clone()));
    for weekly in all.iter_mut().filter(|weekly| weekly.zone.is_none()) {
        if zones.iter().any(|zone| zone.iana_name() != zones[0].iana_name()) {
            return Err("it has several time zones, so each window must name its own".into());
        }
        weekly.zone = zones.first().cloned();
    }
    Ok(all)
}

fn parse_one(text: &str) -> Result<Weekly, String> {
    let is_digit = |c: char| c.is_ascii_digit();
    let (days, rest) =
        text.split_at(text.find(is_digit).ok_or("expected times, such as 02:00-05:00")?);
    let (hours, zone) = rest.split_at(rest.find(char::is_alphabetic).unwrap_or(rest.len()));
    let named = |name| TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
    let unknown = || format!("{:?} is not a time zone, such as Europe/Berlin", shortened(zone));
    Ok(Weekly {
        days: parse_days(days.trim())?,
        hours: hours.split(',').map(parse_hours).collect::<Result<_, _>>()?,
        zone: if zone.is_empty() { None } else { Some(named(zone).ok_or_else(unknown)?) },
    })
}

fn parse_days(text: &str) -> Result<[bool; 7], String> {
    let day = |word: &str| {
        let name = word.trim().to_lowercase();
        let found = DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(&name));
        found.ok_or_else(|| format!("{:?} is not a day, such as Mon", shortened(word.trim())))
    };
    let mut days = [text.is_empty(); 7];
    for item in text.split(',').filter(|_| !text.is_empty()) {
        let (first, last) = item.split_once("..").or(item.split_once('-')).unwrap_or((item, item));
        let (first, last) = (day(first)?, day(last)?);
        (first..=first + (last + 7 - first) % 7).for_each(|day| days[day % 7] = true);
    }
    Ok(days)
}

fn parse_hours(text: &str) -> Result<[SignedDuration; 2], String> {
    let time = |text: &str| {
        let (hour, minute) = text.trim().split_once(':').filter(|(_, minute)| minute.len() == 2)?;
        let minute = minute.parse::<u8>().ok().filter(|minute| *minute < 60)?;
        let minutes = i64::from(hour.parse::<u8>().ok()?) * 60 + i64::from(minute);
        Some(SignedDuration::from_mins(minutes)).filter(|time| *time <= DAY)
    };
    match text.split_once('-').and_then(|(start, end)| time(start).zip(time(end))) {
        Some((start, end)) if start == end => {
            Err("it starts and ends at the same time; a day is 00:00-24:00".into())
        }
        Some((start, end)) if start < DAY => Ok([start, if end < start { end + DAY } else { end }]),
        _ => Err(format!(
            "{:?} is not a range of times, such as 02:00-05:00",
            shortened(text.trim())
        )),
    }
}

fn shortened(text: &str) -> String {
    format!("{text:.80}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str, now: &str) -> String {
        match Window::at(text, now.parse().unwrap()) {
            Window::Open(None) => "always".into(),
            Window::Open(Some(end)) => format!("until {}", end.timestamp()),
            Window::Closed(start) => format!("from {}", start.timestamp()),
            Window::Unreadable(why) => why,
        }
    }

    #[test]
    fn opens_and_closes_by_the_clock_on_the_wall() {
        const WEEKEND: &str = "Sat,Sun 02:00-05:00 Europe/Berlin";
        // 5 January 2030 is a Saturday. Berlin skips an hour on 31 March, and repeats one on 27 October.
        for (text, now, expected) in [
            (WEEKEND, "01-02T12:00", "from 01-05T01:00"),
            (WEEKEND, "01-05T01:00", "until 01-05T04:00"),
            (WEEKEND, "01-05T04:00", "from 01-06T01:00"),
            (WEEKEND, "01-06T04:00", "from 01-12T01:00"),
            (WEEKEND, "07-05T12:00", "from 07-06T00:00"),
            (WEEKEND, "03-30T12:00", "from 03-31T01:00"),
            (WEEKEND, "03-31T01:00", "until 03-31T03:00"),
            (WEEKEND, "10-27T00:00", "until 10-27T04:00"),
            ("Sun 02:30-04:00 Europe/Berlin", "03-30T12:00", "from 03-31T01:00"),
            ("Sun 02:00-02:45 Europe/Berlin", "03-24T12:00", "from 04-07T00:00"),
            ("Sun 02:00-02:30 Europe/Berlin", "10-27T00:45", "until 10-27T01:30"),
            ("Sat 23:00-02:00 Europe/Berlin", "10-26T22:00", "until 10-27T00:00"),
            ("Fri 22:00-02:00", "01-05T01:59", "until 01-05T02:00"),
            ("Fri 22:00-02:00", "01-04T01:00", "from 01-04T22:00"),
            ("Sat 23:00-00:00", "01-05T23:30", "until 01-06T00:00"),
            ("fri-MON 1:00 - 2:00", "01-07T03:00", "from 01-11T01:00"),
            ("Monday..Tuesday, Thu 01:00-02:00", "01-08T03:00", "from 01-10T01:00"),
            ("01:00-02:00, 13:00-14:00", "01-08T03:00", "from 01-08T13:00"),
            (
                "Sat 22:00-24:00; Sun 00:00-03:00\nSun 01:00-02:00;",
                "01-05T23:00",
                "until 01-06T03:00",
            ),
            ("Sat 09:00-10:00; Sun 09:00-10:00 Asia/Tokyo", "01-04T12:00", "from 01-05T00:00"),
            ("Sat 09:00-10:00 UTC; Sat 09:00-10:00 Etc/GMT-3", "01-04T12:00", "from 01-05T06:00"),
        ] {
            let expected = format!("{}:00Z", expected.replace(' ', " 2030-"));
            assert_eq!(at(text, &format!("2030-{now}Z")), expected, "{text} at {now}");
        }
        assert_eq!(at("00:00-24:00 Europe/Berlin", "2030-03-30T12:00Z"), "always");
    }

    #[test]
    fn says_what_it_cannot_read() {
        for (text, fault) in [
            (" ; ", "it never opens"),
            ("weekends", "expected times"),
            ("Sa 02:00-05:00", "\"Sa\" is not a day"),
            ("Sat Sun 02:00-05:00", "\"Sat Sun\" is not a day"),
            ("Sat, 02:00-05:00", "\"\" is not a day"),
            ("Sat 2-5", "\"2-5\" is not a range of times, such as 02:00-05:00"),
            ("Sat 02:00", "is not a range of times"),
            ("Sat 02:60-05:00", "is not a range of times"),
            ("Sat 02:00-24:01", "is not a range of times"),
            ("Sat 24:00-02:00", "is not a range of times"),
            ("Sat 02:00-05:00 +01:00", "is not a range of times"),
            ("Sat 02:00-02:00", "it starts and ends at the same time"),
            ("Sat 02:00-05:00 Europe/Bonn", "\"Europe/Bonn\" is not a time zone"),
            ("Sat 02:00-05:00 Etc/Unknown", "is not a time zone"),
            ("02:00-05:00 Sat", "\"Sat\" is not a time zone"),
            ("1:00-2:00 UTC; 3:00-4:00; 5:00-6:00 Asia/Tokyo", "each window must name its own"),
            (&"1:00-2:00;".repeat(101), "over 100 windows"),
        ] {
            let found = at(text, "2030-01-01T00:00Z");
            assert!(found.contains(fault), "{text}: {found}");
        }
    }

    #[test]
    fn fuzz_windows_change_just_when_they_say() {
        let samples = [
            "Sat,Sun 02:00-05:00 Europe/Berlin; Mon-Fri 23:00-01:00,02:30-03:00",
            "Fri..Sun 00:00-02:15 Australia/Lord_Howe\nSat 23:30-24:00 America/Santiago",
        ];
        let words = "Mon|Sun|-|00|24|59|00:00-24:00|UTC|Pacific/Apia|America/Havana|Africa/Cairo";
        // The days before those zones change their clocks.
        let days = ["03-30", "04-06", "09-07", "10-05", "10-26"];
        crate::base::fuzz::text(&samples, words, move |text| {
            let mut now = format!("2030-{}T00:00Z", days[text.len() % days.len()]).parse().unwrap();
            let mut window = Window::at(text, now);
            for _ in 0..4 {
                let Some(next) = window.changes_at() else { break };
                let is_open = |window: &Window| matches!(window, Window::Open(_));
                assert!(next > now);
                assert_eq!(Window::at(text, next - SignedDuration::from_secs(1)), window);
                let earlier = std::mem::replace(&mut window, Window::at(text, next));
                assert_ne!(is_open(&earlier), is_open(&window), "at {next}");
                now = next;
            }
            window.to_string()
        });
    }
}
