//! A server in memory for tests on paused time. It can be far away, frozen or stopped.
//!
//! It stands in for our scripts rather than running them, and knows only required charges on token
//! buckets that never refill and fixed windows that never end. Like some hosted services, it refuses
//! a script without keys.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut};
use parking_lot::Mutex;
use redis::RedisConnectionInfo;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::connect::{Connection, Stream};
use super::context::Dial;
use super::wire::{Batch, Mode, SCRIPT, encode};
use super::{Redis, Target};
use crate::algorithm::{Action, Algorithm, Charge, Limit, MILLISECOND, Micros, Period};
use crate::runtime::clock::Clock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Running,
    /// It takes connections and commands, and runs them when it thaws.
    Frozen,
    /// It closes connections and refuses new ones, but keeps its data.
    Stopped,
}

pub struct Mock {
    clock: Arc<Clock>,
    pub round_trip: Mutex<Duration>,
    pub condition: watch::Sender<Condition>,
    /// The reply to INFO. With `None` it hangs up, as twemproxy does.
    pub info: Mutex<Option<String>>,
    used: Mutex<HashMap<Vec<u8>, f64>>,
    /// When each note ends.
    notes: Mutex<HashMap<String, Micros>>,
}

impl Mock {
    pub fn new(clock: Arc<Clock>) -> Arc<Self> {
        let (round_trip, info, used, notes) = Default::default();
        let condition = watch::Sender::new(Condition::Running);
        Arc::new(Self { clock, round_trip, condition, info, used, notes })
    }

    pub fn client(self: &Arc<Self>) -> Redis {
        let mock = self.clone();
        let dial: Dial = Box::new(move |_, _| {
            let (mock, (near, far)) = (mock.clone(), tokio::io::duplex(1 << 20));
            Box::pin(async move {
                anyhow::ensure!(*mock.condition.borrow() != Condition::Stopped, "refused");
                tokio::spawn(mock.serve(far));
                let login = RedisConnectionInfo::default().set_skip_set_lib_name();
                Connection::over(&login, near).await
            })
        });
        let target = Target::parse("redis://mock").unwrap();
        Redis::over(dial, target, self.clock.clone(), Handle::current())
    }

    /// The units in use, over all buckets.
    pub fn used(&self) -> usize {
        self.used.lock().values().sum::<f64>() as usize
    }

    async fn serve(self: Arc<Self>, stream: impl Stream) {
        let (reader, mut writer) = tokio::io::split(stream);
        let ((sent, mut arriving), (answered, mut returning)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel::<(Instant, Vec<u8>)>());
        // Timers have whole milliseconds, so the way back gets what the way there leaves.
        let way_there = || Duration::from_millis(self.round_trip.lock().as_millis() as u64 / 2);
        let read = async {
            let mut reader = BufReader::new(reader);
            while let Some(command) = read_command(&mut reader).await {
                let _ = sent.send((Instant::now() + way_there(), command));
            }
            drop(sent);
            std::future::pending::<()>().await;
        };
        let run = async {
            while let Some((arrival, command)) = arriving.recv().await {
                sleep_until(arrival).await;
                self.wait_until(Condition::Running).await;
                let Some(reply) = self.run(&command) else { return };
                let round_trip = *self.round_trip.lock();
                let _ = answered.send((Instant::now() + round_trip - way_there(), reply));
            }
        };
        let write = async {
            while let Some((arrival, reply)) = returning.recv().await {
                sleep_until(arrival).await;
                let _ = writer.write_all(&reply).await;
            }
        };
        tokio::select! {
            biased;
            () = self.wait_until(Condition::Stopped) => {}
            () = read => {}
            () = run => {}
            () = write => {}
        }
    }

    async fn wait_until(&self, wanted: Condition) {
        let _ = self.condition.subscribe().wait_for(|&condition| condition == wanted).await;
    }

    fn run(&self, command: &[Vec<u8>]) -> Option<Vec<u8>> {
        let text = |at: usize| String::from_utf8_lossy(&command[at]);
        if text(0) == "INFO" {
            return self.info.lock().as_ref().map(bulk);
        }
        let count: usize = text(2).parse().unwrap();
        Some(if count == 0 {
            b"-ERR Lua scripts without any input keys are not supported.\r\n".into()
        } else if text(0) == "EVALSHA" || text(1) == SCRIPT {
            let (keys, arguments) = command[3..].split_at(count);
            bulk(self.settle(keys, &arguments[0], &arguments[1]))
        } else if text(1).contains("HGETALL") {
            let (now, mut notes) = (self.clock.now().steady, self.notes.lock());
            notes.insert(text(4).into(), now + text(5).parse::<u64>().unwrap() * MILLISECOND);
            notes.retain(|_, until| now < *until);
            let fields = notes.keys().flat_map(|name| [bulk(name), bulk("1"), bulk("")].concat());
            format!("*{}\r\n", 3 * notes.len()).bytes().chain(fields).collect()
        } else {
            // A probe, which finds all of its keys.
            format!(":{count}\r\n").into()
        })
    }

    fn settle(&self, keys: &[Vec<u8>], packed: &[u8], requests: &[u8]) -> Vec<u8> {
        let mut packed = &packed[Batch::new(None, 0).arguments().0.len()..];
        let lists: Vec<_> = std::iter::from_fn(|| self.read_list(&mut packed)).collect();
        let lists = requests.iter().map(|&number| &lists[usize::from(number) - 1]);
        let own_keys: usize = lists.clone().map(|(_, charges)| charges.len()).sum();
        let mut keys = &keys[keys.len() - own_keys..];

        let (now, mut used) = (self.clock.now().steady as f64, self.used.lock());
        let (mut verdicts, mut found) = (now.to_le_bytes().to_vec(), Vec::new());
        for (mode, charges) in lists {
            let charges = || charges.iter().zip(keys);
            let mut admitted = *mode == SETTLE;
            for (charge, key) in charges() {
                let before = *used.entry(key.clone()).or_default();
                admitted &= charge.action == REFUND || before <= charge.most;
                let state = match charge.kind {
                    kind if kind == Algorithm::TokenBucket as u8 => vec![now, now, before, 0.0],
                    _ => vec![now, now + 1e12, before],
                };
                found.put_u8(state.len() as u8);
                state.into_iter().for_each(|number| found.put_f64_le(number));
            }
            for (charge, key) in charges().filter(|_| *mode != PEEK) {
                let units = used.entry(key.clone()).or_default();
                match charge.action {
                    REFUND => *units = (*units - charge.cost).max(0.0),
                    TAKE if !admitted => {}
                    _ => *units += charge.cost,
                }
            }
            verdicts.push(admitted.into());
            keys = &keys[charges().len()..];
        }
        [verdicts, found].concat()
    }

    /// The mode and the charges.
    fn read_list(&self, packed: &mut &[u8]) -> Option<(u8, Vec<SentCharge>)> {
        let any = Charge::new(Limit::new(Algorithm::TokenBucket, 1, Period::MAX), Action::Take, 1);
        let length =
            |count| encode(std::iter::repeat_n((&any, 0), count), 1, Mode::Peek, &self.clock).len();
        let mut heading = packed.split_off(..length(0))?;
        let (mode, count) = (heading.get_u8(), heading.get_u32_le());
        let charges = (0..count).map(|_| {
            let mut fields = packed.split_off(..length(1) - length(0)).unwrap();
            let (kind, action) = (fields.get_u8(), fields.get_u8());
            SentCharge { kind, action, cost: fields.get_f64_le(), most: fields.get_f64_le() }
        });
        Some((mode, charges.collect()))
    }
}

const SETTLE: u8 = 0;
const PEEK: u8 = 1;
const TAKE: u8 = 0;
const REFUND: u8 = 2;

/// The first fields of a charge, as `settle.lua` names them.
struct SentCharge {
    kind: u8,
    action: u8,
    cost: f64,
    most: f64,
}

fn bulk(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [format!("${}\r\n", bytes.as_ref().len()).as_bytes(), bytes.as_ref(), b"\r\n"].concat()
}

async fn read_command(reader: &mut (impl AsyncBufRead + Unpin)) -> Option<Vec<Vec<u8>>> {
    let mut command = Vec::new();
    for _ in 0..read_length(reader).await? {
        let mut argument = vec![0; read_length(reader).await?];
        reader.read_exact(&mut argument).await.ok()?;
        reader.read_exact(&mut [0; 2]).await.ok()?;
        command.push(argument);
    }
    Some(command)
}

async fn read_length(reader: &mut (impl AsyncBufRead + Unpin)) -> Option<usize> {
    let mut line = String::new();
    reader.read_line(&mut line).await.ok()?;
    line.get(1..)?.trim_end().parse().ok()
}
