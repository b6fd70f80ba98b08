//! Which spec version a client asks for.

use crate::config::ignition::Version;

/// Newest first. A client can read its own version, and the earlier ones of the same major.
pub const SERVED: [Version; 7] = [
    Version::V3_5,
    Version::V3_4,
    Version::V3_3,
    Version::V3_2,
    Version::V3_1,
    Version::V3_0,
    Version::V2_2,
];

/// The version to serve, or None if we serve none of those requested. The default is 2.2.
pub fn choose(accept: &str) -> Option<Version> {
    let mut asked = Vec::from_iter(accept.split(',').filter_map(entry));
    if asked.is_empty() {
        return Some(Version::V2_2);
    }
    asked.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    asked.iter().find_map(|(_, asked)| {
        SERVED.into_iter().find(|served| {
            let (major, minor) = served.numbers();
            // A pre-release ranks below its release, which it may not be able to read.
            asked.major == u64::from(major)
                && *asked >= semver::Version::new(major.into(), minor.into(), 0)
        })
    })
}

/// The weight and the version of an entry for Ignition.
fn entry(text: &str) -> Option<(f64, semver::Version)> {
    let mut pieces = text.split(';').map(str::trim);
    let (_, subtype) = pieces.next()?.split_once('/')?;
    let values = |name| pieces.clone().filter_map(move |piece| piece.strip_prefix(name));
    let weight =
        values("q=").find_map(|value| value.parse().ok().filter(|weight: &f64| weight.is_finite()));
    let version = values("version=").find_map(|value| value.parse().ok())?;
    (subtype == "vnd.coreos.ignition+json").then_some((weight.unwrap_or(1.0), version))
}

#[cfg(test)]
mod tests {
    #[test]
    fn picks_the_newest_version_that_the_favourite_entry_can_read() {
        for (accept, expected) in [
            ("", "2.2.0"),
            ("*/*", "2.2.0"),
            ("rubbish;;=,/", "2.2.0"),
            ("IGN", "2.2.0"),
            ("IGN;version=1", "2.2.0"),
            ("IGN;Version=3.2.0, IGN;version=\"3.2.0\", IGN;version =3.2.0", "2.2.0"),
            ("application/json;version=3.2.0", "2.2.0"),
            ("IGN;version=2.4.0", "2.2.0"),
            ("IGN;version=3.0.0", "3.0.0"),
            ("IGN; version=3.1.7 , */*;q=0.1", "3.1.0"),
            ("x/vnd.coreos.ignition+json;version=3.4.0", "3.4.0"),
            ("IGN;version=3.3.0-experimental", "3.2.0"),
            ("IGN;version=3.9.0", "3.5.0"),
            ("IGN;version=x;version=3.3.0;version=3.1.0", "3.3.0"),
            ("IGN;version=3.1.0;q=0.5, IGN;version=2.2.0;q=x;q=0.9", "2.2.0"),
            ("IGN;version=3.1.0, IGN;version=3.4.0", "3.1.0"),
            ("IGN;version=3.2.0;q=0", "3.2.0"),
            ("IGN;version=4.0.0, IGN;version=3.2.0;q=0.1", "3.2.0"),
            ("IGN;version=4.0.0, */*", "none"),
            ("IGN;version=2.1.0", "none"),
        ] {
            let chosen =
                super::choose(&accept.replace("IGN", "application/vnd.coreos.ignition+json"));
            assert_eq!(
                chosen.map_or("none".into(), |version| version.to_string()),
                expected,
                "{accept}"
            );
        }
    }

    #[test]
    fn fuzz_accept_never_gets_a_version_that_it_does_not_allow() {
        let samples = ["application/vnd.coreos.ignition+json;version=3.2.0;q=0.5, */*;q=0.1"];
        let words =
            ",a/vnd.coreos.ignition+json;version=|2.2.0|3.0.0|3.5.0|4.0.0|-rc|+b|;q=|NaN|inf";
        crate::base::fuzz::text(&samples, words, |accept| {
            let Some(chosen) = super::choose(accept) else { return "none".into() };
            let (major, minor) = chosen.numbers();
            assert!(major == 2 || accept.contains("version=3."));
            assert_eq!(super::choose(&format!("*/*,{accept},{accept}")), Some(chosen));
            "v".repeat((major + minor).into())
        });
    }
}
