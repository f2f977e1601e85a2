//! A server in memory for tests on paused time, which runs our real scripts. Each replica has a
//! [`Route`] to it, which can be long, frozen or cut.

mod scripting;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::RedisConnectionInfo;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep_until};

use super::connect::{Connection, Stream};
use super::context::Dial;
use super::{Redis, Target};
use crate::descriptor::BucketId;
use crate::runtime::clock::Clock;
use scripting::Server;

type Command = Vec<Vec<u8>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Condition {
    #[default]
    Running,
    /// It takes connections and commands, and runs them when it thaws.
    Frozen,
    /// It closes connections and refuses new ones. The server keeps its data.
    Stopped,
}

pub(crate) struct Mock {
    clock: Arc<Clock>,
    server: Server,
    /// The reply to INFO. With `None` it hangs up, as twemproxy does.
    pub info: Mutex<Option<String>>,
}

impl Mock {
    /// With several `shards`, it acts as a sharding proxy.
    pub(crate) fn new(clock: Arc<Clock>, shards: u8) -> Arc<Self> {
        Arc::new(Self { clock, server: Server::new(shards).unwrap(), info: Mutex::default() })
    }

    pub(crate) fn route(self: &Arc<Self>) -> Arc<Route> {
        let (round_trip, condition, changed, lost) = Default::default();
        Arc::new(Route { mock: self.clone(), round_trip, condition, changed, lost })
    }

    pub(crate) fn forget_scripts(&self) {
        self.run(&["SCRIPT".into(), "FLUSH".into()]);
    }

    pub(crate) fn forget_data(&self) {
        self.run(&["FLUSHALL".into()]);
    }

    fn run(&self, command: &[Vec<u8>]) -> Option<Vec<u8>> {
        if command[0] == b"INFO" {
            return self.info.lock().as_ref().map(|it| format!("${}\r\n{it}\r\n", it.len()).into());
        }
        Some(self.server.run(command, self.clock.now().wall).unwrap())
    }
}

/// The network between one replica and the server.
pub(crate) struct Route {
    mock: Arc<Mock>,
    round_trip: Mutex<Duration>,
    condition: Mutex<Condition>,
    /// Unlike a `watch` channel, it wakes its waiters in the same order in every run.
    changed: Notify,
    /// The commands whose connection broke before their reply, and when each was sent.
    lost: Mutex<Vec<(Instant, Arc<Command>)>>,
}

impl Route {
    /// `clock` is the replica's own.
    pub(crate) fn client(self: &Arc<Self>, clock: Arc<Clock>) -> Redis {
        let route = self.clone();
        let dial: Dial = Box::new(move |_, _| {
            let (route, (near, far)) = (route.clone(), tokio::io::duplex(1 << 20));
            Box::pin(async move {
                anyhow::ensure!(*route.condition.lock() != Condition::Stopped, "refused");
                tokio::spawn(route.serve(far));
                let login = RedisConnectionInfo::default().set_skip_set_lib_name();
                Connection::over(&login, near).await
            })
        });
        Redis::over(dial, Target::parse("redis://mock").unwrap(), clock, vec![Handle::current()])
    }

    pub(crate) fn set(&self, condition: Condition) {
        *self.condition.lock() = condition;
        self.changed.notify_waiters();
    }

    pub(crate) fn set_round_trip(&self, milliseconds: u64) {
        *self.round_trip.lock() = Duration::from_millis(milliseconds);
    }

    /// When the last command was sent that named a key of this bucket's descriptor, and got no reply.
    pub(crate) fn last_loss(&self, bucket: BucketId) -> Option<Instant> {
        let tag = format!("{{{:016x}}}", bucket.0[0]);
        let has_tag = |word: &Vec<u8>| str::from_utf8(word).is_ok_and(|it| it.contains(&tag));
        let lost = self.lost.lock();
        lost.iter().filter(|(_, command)| command.iter().any(has_tag)).map(|&(sent, _)| sent).max()
    }

    async fn serve(self: Arc<Self>, stream: impl Stream) {
        let (reader, mut writer) = tokio::io::split(stream);
        let ((sent, mut arriving), (answered, mut returning)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel::<(Instant, Vec<u8>)>());
        let unanswered = Mutex::new(VecDeque::new());
        // Timers have whole milliseconds, so the way back gets what the way there leaves.
        let way_there = || Duration::from_millis(self.round_trip.lock().as_millis() as u64 / 2);
        let read = async {
            let mut reader = BufReader::new(reader);
            while let Some(command) = read_command(&mut reader).await.map(Arc::new) {
                unanswered.lock().push_back((Instant::now(), command.clone()));
                let _ = sent.send((Instant::now() + way_there(), command));
            }
            drop(sent);
            std::future::pending::<()>().await;
        };
        let run = async {
            while let Some((arrival, command)) = arriving.recv().await {
                sleep_until(arrival).await;
                self.wait_until(Condition::Running).await;
                let Some(reply) = self.mock.run(&command) else { return };
                let round_trip = *self.round_trip.lock();
                let _ = answered.send((Instant::now() + round_trip - way_there(), reply));
            }
        };
        let write = async {
            while let Some((arrival, reply)) = returning.recv().await {
                sleep_until(arrival).await;
                let _ = writer.write_all(&reply).await;
                unanswered.lock().pop_front();
            }
        };
        tokio::select! {
            biased;
            () = self.wait_until(Condition::Stopped) => {}
            () = read => {}
            () = run => {}
            () = write => {}
        }
        self.lost.lock().extend(unanswered.into_inner());
    }

    async fn wait_until(&self, wanted: Condition) {
        while *self.condition.lock() != wanted {
            self.changed.notified().await;
        }
    }
}

async fn read_command(reader: &mut (impl AsyncBufRead + Unpin)) -> Option<Command> {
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
