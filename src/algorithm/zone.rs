//! The time zones of the database in the binary, each known by a number of two bytes.

use std::fmt;
use std::num::NonZeroU16;
use std::sync::{LazyLock, OnceLock};

use jiff::civil::Date;
use jiff::tz::{TimeZone, TimeZoneDatabase};

/// Twice the longest name. The rest of a longer text is neither compared nor shown.
const MAX_NAME_BYTES: usize = 64;

struct Known {
    name: Box<str>,
    /// As [`folded`] gives it.
    folded: Box<str>,
    offsets: OnceLock<TimeZone>,
}

/// Sorted by `folded`.
static KNOWN: LazyLock<Vec<Known>> = LazyLock::new(|| {
    let known = |name: &str| Known {
        name: name.into(),
        folded: folded(name).into(),
        offsets: OnceLock::new(),
    };
    let mut zones: Vec<_> =
        TimeZoneDatabase::bundled().available().map(|name| known(name.as_str())).collect();
    zones.sort_unstable_by(|one, other| one.folded.cmp(&other.folded));
    zones
});

fn folded(name: &str) -> String {
    name.to_ascii_lowercase().replace(' ', "_")
}

/// An index in [`KNOWN`], counted from 1. It differs between releases, so store the name instead.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Zone(NonZeroU16);

impl Zone {
    /// Takes an IANA name in any letter case.
    pub(super) fn parse(written: &str) -> Result<Self, String> {
        let written = &written[..written.floor_char_boundary(MAX_NAME_BYTES)];
        let wanted = folded(written);
        let Ok(index) = KNOWN.binary_search_by(|known| (*known.folded).cmp(&wanted)) else {
            let advice = match nearest(&wanted) {
                Some(name) => format!("did you mean `{name}`?"),
                None => "expected an IANA name, such as America/New_York or UTC".to_owned(),
            };
            return Err(format!("unknown time zone `{}`: {advice}", written.escape_debug()));
        };
        let zone = Self(NonZeroU16::MIN.saturating_add(index as u16));
        // The zone's data is read now, so that no call waits for that.
        zone.offsets();
        Ok(zone)
    }

    fn known(self) -> &'static Known {
        &KNOWN[usize::from(self.0.get() - 1)]
    }

    pub(super) fn name(self) -> &'static str {
        &self.known().name
    }

    fn offsets(self) -> &'static TimeZone {
        let Known { name, offsets, .. } = self.known();
        offsets
            .get_or_init(|| TimeZoneDatabase::bundled().get(name).expect("the database lists it"))
    }

    /// In microseconds from the Unix epoch. Of two midnights it is the first, and where the clocks
    /// skip midnight it is the moment at which they do.
    pub(crate) fn start_of(self, day: Date) -> i64 {
        self.offsets().to_timestamp(day.into()).map_or(i64::MAX, |start| start.as_microsecond())
    }
}

impl fmt::Debug for Zone {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// Goes by the city first, since people leave the region out or get it wrong.
fn nearest(wanted: &str) -> Option<&'static str> {
    // The name nearest to an offset would mislead: `Etc/GMT+9` is nine hours behind UTC.
    if wanted.contains(|character: char| character.is_ascii_digit()) {
        return None;
    }
    fn city(name: &str) -> &str {
        name.rsplit('/').next().unwrap_or(name)
    }
    let ends = |name: &str| (name.bytes().next(), name.bytes().next_back());
    let (wanted_city, (first, last)) = (city(wanted), ends(city(wanted)));
    let scored = KNOWN.iter().filter_map(|known| {
        // A file may repeat its mistake in every rule, so most names are ruled out cheaply.
        let city =
            Some(city(&known.folded)).filter(|it| ends(it).0 == first || ends(it).1 == last)?;
        let score = Some(strsim::jaro_winkler(wanted_city, city)).filter(|score| *score > 0.85)?;
        Some((score + strsim::jaro_winkler(wanted, &known.folded) / 100.0, &*known.name))
    });
    scored.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, name)| name)
}
