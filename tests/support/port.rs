//! Ports for programs that cannot bind port 0, or must come back on the same port.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;

use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

/// Below the ephemeral range, so the kernel gives none of these to another socket meanwhile.
const PORTS: Range<u16> = 20_000..32_000;

/// A locked file for each port given out. The locks keep other test processes off them too.
static RESERVATIONS: Mutex<Vec<File>> = Mutex::new(Vec::new());

/// A loopback port that no other test gets until this process ends.
pub fn free_port() -> u16 {
    let user = rustix::process::getuid().as_raw();
    let folder = std::env::temp_dir().join(format!("tollbar-test-ports-{user}"));
    fs::create_dir_all(&folder).unwrap();
    for port in PORTS {
        let reservation = File::create(folder.join(port.to_string())).unwrap();
        if reservation.try_lock().is_ok() && is_unused(port) {
            RESERVATIONS.lock().push(reservation);
            return port;
        }
    }
    panic!("no free port in {PORTS:?}");
}

/// [`free_port`] on 127.0.0.1.
pub fn free_address() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, free_port()).into()
}

/// Binds without listening: a child forked meanwhile would keep a listener alive for a moment.
fn is_unused(port: u16) -> bool {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()).is_ok()
}
