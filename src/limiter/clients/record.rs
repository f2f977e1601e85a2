//! Settings as the journal keeps them: format version 1, which `docs/clients.md` describes.

use anyhow::{Context, ensure};
use prost::Message;

use super::setting::{Effect, FOREVER, Labels, LimitKey, Setting, SettingId, SettingKind};
use crate::algorithm::{Algorithm, Calendar, Limit, MAX_COUNT, Micros};
use crate::descriptor::DescriptorId;
use crate::rules::parse_rate;

const VERSION: u32 = 1;

#[derive(Message)]
struct Chunk {
    #[prost(uint32, tag = "1")]
    version: u32,
    #[prost(message, repeated, tag = "2")]
    records: Vec<Record>,
}

#[derive(Message)]
struct Record {
    #[prost(bytes, tag = "1")]
    client: Vec<u8>,
    #[prost(fixed64, tag = "2")]
    which: u64,
    #[prost(uint64, tag = "3")]
    stamp: u64,
    /// 0 for never.
    #[prost(uint64, tag = "4")]
    until: u64,
    /// 0 for a setting that has ended.
    #[prost(uint32, tag = "5")]
    kind: u32,
    #[prost(fixed32, tag = "6")]
    limit: u32,
    #[prost(uint64, tag = "7")]
    count: u64,
    #[prost(uint64, tag = "8")]
    burst: u64,
    /// Present if the setting has a calendar of its own.
    #[prost(string, optional, tag = "9")]
    timezone: Option<String>,
    #[prost(string, optional, tag = "10")]
    starts_on: Option<String>,
    #[prost(bool, tag = "11")]
    is_imported: bool,
    #[prost(string, repeated, tag = "12")]
    labels: Vec<String>,
}

/// `ahead` is how far the journal's clock is ahead of the steady one.
pub(super) fn encode(settings: &[Setting], ahead: i64) -> Vec<u8> {
    let record = |setting: &Setting| {
        let Labels { domain, descriptor, limit, period, grant, reason } = setting.labels();
        let mut record = Record {
            client: setting.id.client.0.into(),
            which: setting.id.which,
            stamp: setting.stamp,
            until: if setting.until == FOREVER {
                0
            } else {
                setting.until.saturating_add_signed(ahead)
            },
            kind: setting.kind().map_or(0, |kind| kind as u32),
            is_imported: setting.is_imported,
            labels: [domain, descriptor, limit, period, grant, reason].map(Into::into).into(),
            ..Record::default()
        };
        match setting.effect {
            Some(Effect::Limit { of, count, burst, calendar }) => {
                (record.limit, record.count, record.burst) =
                    (of.0, count, burst.map_or(0, u64::from));
                record.timezone = calendar.map(|it| it.timezone().unwrap_or_default().into());
                record.starts_on = calendar.and_then(|it| it.starts_on());
            }
            Some(Effect::Grant { to, units }) => (record.limit, record.count) = (to.0, units),
            Some(Effect::Lift | Effect::Block) | None => {}
        }
        record
    };
    Chunk { version: VERSION, records: settings.iter().map(record).collect() }.encode_to_vec()
}

pub(super) fn decode(chunk: &[u8], ahead: i64) -> anyhow::Result<Vec<Setting>> {
    let Chunk { version, records } = Chunk::decode(chunk)?;
    ensure!(
        version == VERSION,
        "they have format version {version}, and this tollbar reads {VERSION}"
    );
    records.iter().map(|record| setting(record, ahead)).collect()
}

fn setting(record: &Record, ahead: i64) -> anyhow::Result<Setting> {
    let [domain, descriptor, limit, period, grant, reason] =
        std::array::from_fn(|at| record.labels.get(at).map_or("", String::as_str));
    let (key, count) = (LimitKey(record.limit), record.count.min(MAX_COUNT));
    let kind = SettingKind::ALL.into_iter().find(|&kind| kind as u32 == record.kind);
    ensure!(kind.is_some() || record.kind == 0, "one is of an unknown kind");
    let effect = kind.map(|kind| {
        anyhow::Ok(match kind {
            SettingKind::Lift => Effect::Lift,
            SettingKind::Block => Effect::Block,
            SettingKind::Grant => Effect::Grant { to: key, units: count },
            SettingKind::Limit => {
                let burst = record.burst.min(MAX_COUNT).try_into().ok();
                Effect::Limit { of: key, count, burst, calendar: calendar(record, period)? }
            }
        })
    });
    let client = DescriptorId(record.client[..].try_into().context("an id is cut short")?);
    let until: Micros = match record.until {
        0 => FOREVER,
        until => until.saturating_add_signed(-ahead),
    };
    let labels = Labels { domain, descriptor, limit, period, grant, reason };
    let mut setting =
        Setting::new(SettingId { client, which: record.which }, effect.transpose()?, until, labels);
    (setting.stamp, setting.is_imported) = (record.stamp, record.is_imported);
    Ok(setting)
}

fn calendar(record: &Record, period: &str) -> anyhow::Result<Option<Calendar>> {
    let Some(timezone) = &record.timezone else { return Ok(None) };
    let calendar = parse_rate(&format!("1/{period}")).and_then(|(count, period)| {
        let window = Limit::new(Algorithm::FixedWindow, count, period);
        Calendar::parse(Some(timezone), record.starts_on.as_deref(), &window)
    });
    calendar.map(Some).map_err(anyhow::Error::msg)
}
