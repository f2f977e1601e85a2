//! Sharding proxies, each in front of two Valkey servers.

use std::fs;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::process::Command;

use serde_json::json;

use super::{Envoy, EnvoyConfig, Process, Valkey, free_address, free_port};

pub struct Sharded<Proxy> {
    pub url: String,
    _proxy: Proxy,
    pub shards: [Valkey; 2],
}

/// `settings` are more lines for its pool, such as `hash_tag: "{}"`.
pub fn twemproxy(settings: &str, on_unix_socket: bool) -> Sharded<Process> {
    let (shards, address) = ([Valkey::start(), Valkey::start()], free_address());
    let [config, socket] = ["proxy.yml", "proxy.sock"].map(|name| shards[0].folder().join(name));
    let (listen, url) = match on_unix_socket {
        true => (socket.display().to_string(), format!("redis+unix://{}", socket.display())),
        false => (address.to_string(), format!("redis://{address}")),
    };
    let [first, second] = shards.each_ref().map(Valkey::address);
    let servers = format!("servers:\n    - {first}:1\n    - {second}:1");
    let pool = format!("pool:\n  listen: {listen}\n  redis: true\n  {settings}\n  {servers}\n");
    fs::write(&config, pool).unwrap();
    let proxy = Process::spawn(
        Command::new("nutcracker")
            .args(["--stats-addr", "127.0.0.1", "--stats-port", &free_port().to_string()])
            .args(["--output", "/dev/stderr", "--conf-file"])
            .arg(config),
    );
    proxy.wait_for("twemproxy listens", || match on_unix_socket {
        true => UnixStream::connect(&socket).ok().map(drop),
        false => TcpStream::connect(address).ok().map(drop),
    });
    Sharded { url, _proxy: proxy, shards }
}

pub fn envoy(knows_hash_tags: bool) -> Sharded<Envoy> {
    let shards = [Valkey::start(), Valkey::start()];
    let filter = json!({
        "@type": "type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy",
        "stat_prefix": "store",
        "settings": { "op_timeout": "30s", "enable_hashtagging": knows_hash_tags },
        "prefix_routes": { "catch_all_route": { "cluster": "shards" } },
    });
    let cluster = json!({ "name": "shards", "lb_policy": "MAGLEV" });
    let proxy =
        EnvoyConfig::of_filter(&filter, &cluster, &shards.each_ref().map(Valkey::address)).start();
    Sharded { url: format!("redis://{}", proxy.address()), _proxy: proxy, shards }
}
