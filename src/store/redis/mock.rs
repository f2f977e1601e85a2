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
use super::script::SCRIPT;
use super::{Redis, Target};
use crate::algorithm::{Algorithm, MILLISECOND, Micros};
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
        Redis::over(dial, target, self.clock.clone(), vec![Handle::current()])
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
        } else if text(0) == "EVALSHA" || text(1) == *SCRIPT {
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

    fn settle(&self, keys: &[Vec<u8>], mut packed: &[u8], numbers: &[u8]) -> Vec<u8> {
        packed.advance(16);
        let keys = &keys[usize::from(packed.get_u8()) - 1..];
        let lists: Vec<_> = std::iter::from_fn(|| read_list(&mut packed)).collect();
        let mut numbers = numbers.chunks(5).skip(1).map(|number| (&number[1..]).get_u32() as usize);
        let first_key = numbers.clone().nth(1).unwrap();

        let (now, mut used) = (self.clock.now().steady as f64, self.used.lock());
        let (mut verdicts, mut found) = (now.to_le_bytes().to_vec(), vec![Vec::new(); keys.len()]);
        while let Some((mode, charges)) = numbers.next().map(|number| &lists[number - 1]) {
            let charges: Vec<_> =
                charges.iter().map(|it| (it, numbers.next().unwrap() - first_key)).collect();
            let mut admitted = *mode == SETTLE;
            for &(charge, key) in &charges {
                let before = *used.entry(keys[key].clone()).or_default();
                admitted &= charge.action == REFUND || before <= charge.most;
                let state = match charge.kind {
                    kind if kind == Algorithm::TokenBucket as u8 => vec![now, now, before, 0.0],
                    _ => vec![now, now + 1e12, before],
                };
                if found[key].is_empty() {
                    found[key].put_u8(state.len() as u8);
                    state.into_iter().for_each(|number| found[key].put_f64_le(number));
                }
            }
            for &(charge, key) in charges.iter().filter(|_| *mode != PEEK) {
                let units = used.entry(keys[key].clone()).or_default();
                match charge.action {
                    REFUND => *units = (*units - charge.cost).max(0.0),
                    TAKE if !admitted => {}
                    _ => *units += charge.cost,
                }
            }
            verdicts.push(admitted.into());
        }
        [verdicts, found.concat()].concat()
    }
}

/// The mode and the charges, at the offsets of the script's LIST and CHARGE.
fn read_list(packed: &mut &[u8]) -> Option<(u8, Vec<SentCharge>)> {
    let heading = packed.split_off(..18)?;
    let charges = (0..(&heading[2..]).get_u32_le()).map(|_| {
        let fields = packed.split_off(..72).unwrap();
        let [most, cost] = [41, 49].map(|at| (&fields[at..]).get_f64_le());
        SentCharge { kind: fields[0], action: fields[57], cost, most }
    });
    Some((heading[0], charges.collect()))
}

const SETTLE: u8 = 0;
const PEEK: u8 = 1;
const TAKE: u8 = 0;
const REFUND: u8 = 2;

/// Some fields of a charge, as `settle.lua` names them.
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
