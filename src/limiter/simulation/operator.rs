//! Changes one client's settings on any replica, and checks that none is lost or comes back.

use std::time::Duration;

use fastrand::Rng;

use super::TROUBLED;
use super::faults::some_time;
use super::world::{COUNT, Client, DOMAIN, Habit, Replica, World, pass};
use crate::limiter::Request;
use crate::limiter::clients::{Change, ClientError, SettingId, SettingKind, Wanted};

/// One attempt that may have changed something. Each begins after the last has ended.
#[derive(Debug)]
pub(crate) struct Attempt {
    kind: SettingKind,
    /// When it began, which is also in its reason and its amount. `None` removes the setting.
    version: Option<u64>,
    /// Otherwise its outcome is unknown.
    is_confirmed: bool,
    /// The replica and the time, for the history.
    _ended: (usize, u64),
}

fn managed(world: &World) -> &Client {
    world.clients.iter().find(|client| client.habit == Habit::IsManaged).unwrap()
}

pub(crate) async fn work(world: &World, mut random: Rng) -> Vec<Attempt> {
    let (mut attempts, mut ids) = (Vec::new(), [None; SettingKind::ALL.len()]);
    while world.now() < TROUBLED.end {
        pass(some_time(&mut random, 1_000)).await;
        let (at, replica) = (random.usize(..ids.len()), random.usize(..world.replicas.len()));
        let (kind, chosen) = (SettingKind::ALL[at], &world.replicas[replica]);
        let (version, result) = match ids[at].filter(|_| random.bool()) {
            Some(id) => (None, chosen.limiter.clients().remove(&[id]).await.map(|it| it.len())),
            None => (Some(world.now()), set(world, chosen, kind, &mut ids[at]).await),
        };
        let is_confirmed = match result {
            Ok(0) | Err(ClientError::Unchanged) => continue,
            Ok(_) => true,
            Err(ClientError::OutcomeUnknown) => false,
            Err(error) => panic!("{error}"),
        };
        attempts.push(Attempt { kind, version, is_confirmed, _ended: (replica, world.now()) });
    }
    attempts
}

async fn set(
    world: &World,
    Replica { limiter, .. }: &Replica,
    kind: SettingKind,
    id: &mut Option<SettingId>,
) -> Result<usize, ClientError> {
    let version = world.now();
    let wanted = match kind {
        SettingKind::Lift => Wanted::Lift,
        SettingKind::Block => Wanted::Block,
        SettingKind::Limit => {
            let (limit, burst, timezone, starts_on) = Default::default();
            Wanted::Limit { rate: format!("{version}/day"), limit, burst, timezone, starts_on }
        }
        SettingKind::Grant => Wanted::Grant { limit: None, units: version, id: "extra".into() },
    };
    let change = Change {
        domain: DOMAIN.into(),
        entries: managed(world).descriptor().entries,
        client: None,
        wanted,
        lasts: (kind == SettingKind::Lift).then_some(Duration::from_secs(3_600)),
        reason: version.to_string(),
        is_imported: false,
    };
    let setting = limiter.clients().resolve(&limiter.active().unwrap().rules, &change).await?;
    *id = Some(setting.id);
    Ok(limiter.clients().set(vec![setting]).await?.len())
}

/// Returns the promises that are broken.
pub(crate) async fn check(world: &World, attempts: &[Attempt]) -> Vec<String> {
    // It knows only what the store has.
    let newcomer = Replica::start(&world.store, &world.clients, &mut Rng::with_seed(0));
    newcomer.limiter.clients().upkeep().await;
    let (client, mut broken) = (managed(world), Vec::new());
    let versions_on = |replica: &Replica| {
        let settings =
            replica.limiter.settings_for(DOMAIN.as_bytes(), &client.descriptor()).unwrap();
        SettingKind::ALL.map(|kind| {
            let setting = settings.iter().find(|setting| setting.kind() == Some(kind))?;
            setting.labels().reason.parse::<u64>().ok()
        })
    };
    let stored = versions_on(&newcomer);
    for (kind, version) in SettingKind::ALL.into_iter().zip(stored) {
        let mut possible = vec![None];
        for attempt in attempts.iter().filter(|attempt| attempt.kind == kind) {
            possible.retain(|_| !attempt.is_confirmed);
            possible.push(attempt.version);
        }
        if !possible.contains(&version) {
            broken.push(format!("the {kind:?} is {version:?}, and not one of {possible:?}"));
        }
    }

    let [lift, block, limit, grant] = stored;
    let count = limit.unwrap_or(COUNT) + grant.unwrap_or(0);
    let too_much = Request {
        domain: DOMAIN.into(),
        descriptors: vec![client.descriptor()],
        cost: count as u32 + 1,
        ..Request::default()
    };
    for replica in &world.replicas {
        let is_admitted = !replica.limiter.decide(&too_much).await.unwrap().is_refused();
        let found = (versions_on(replica), replica.usage(client).await.limit.count, is_admitted);
        let expected = (stored, count, lift.is_some() && block.is_none());
        if found != expected {
            broken.push(format!("a replica goes by {found:?}, and the store by {expected:?}"));
        }
    }
    broken
}
