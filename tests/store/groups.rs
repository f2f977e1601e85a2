//! A Cluster, and a primary with a replica behind Sentinel, on loopback.

use crate::support::{Valkey, eventually, free_port};

pub struct Cluster {
    pub nodes: Vec<Valkey>,
}

impl Cluster {
    /// Three primaries.
    pub fn start() -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for slots in [["0", "5460"], ["5461", "10921"], ["10922", "16383"]] {
            let epoch = (cluster.nodes.len() + 1).to_string();
            cluster.join(&[
                &["cluster", "set-config-epoch", &epoch],
                &["cluster", "addslotsrange", slots[0], slots[1]],
            ]);
        }
        cluster.wait_until_agreed();
        cluster
    }

    /// Starts a node, runs `setup` on it, and introduces it to the others.
    pub fn join(&mut self, setup: &[&[&str]]) {
        let bus = free_port().to_string();
        let config = format!(
            "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout 3000\nrepl-diskless-sync-delay 0"
        );
        let mut node = Valkey::stopped("valkey-server", &config, &[]);
        node.restart();
        for command in setup {
            assert_eq!(node.cli(command), "OK");
        }
        for other in &self.nodes {
            other.cli(&["cluster", "meet", "127.0.0.1", &node.port().to_string(), &bus]);
        }
        self.nodes.push(node);
    }

    pub fn wait_until_agreed(&self) {
        let known = format!("cluster_known_nodes:{}", self.nodes.len());
        for node in &self.nodes {
            eventually("the Cluster forms", || {
                let info = node.cli(&["cluster", "info"]);
                info.contains("cluster_state:ok")
                    && info.contains(&known)
                    && !node.cli(&["cluster", "nodes"]).contains("handshake")
            });
        }
    }

    pub fn url(&self) -> String {
        format!("redis+cluster://{},{}", self.nodes[0].address(), self.nodes[1].address())
    }
}

pub struct Watched {
    pub primary: Valkey,
    pub replica: Valkey,
    pub sentinel: Valkey,
}

impl Watched {
    pub fn start() -> Self {
        let primary = Valkey::start_with(&["--repl-diskless-sync-delay", "0"]);
        let replica =
            Valkey::start_with(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
        wait_until_in_step(&replica);
        let config = format!(
            "requirepass watch\nsentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 1500\nsentinel failover-timeout main 3000",
            primary.port()
        );
        let mut sentinel = Valkey::stopped("valkey-server", &config, &["--sentinel"]);
        sentinel.restart();
        let watched = Self { primary, replica, sentinel };
        eventually("the Sentinel sees the replica", || {
            watched.ask_sentinel(&["replicas", "main"]).contains("master-link-status\nok")
        });
        watched
    }

    pub fn ask_sentinel(&self, command: &[&str]) -> String {
        self.sentinel.cli(&[&["--no-auth-warning", "-a", "watch", "sentinel"], command].concat())
    }
}

pub fn wait_until_in_step(replica: &Valkey) {
    eventually("the replica is in step", || {
        replica.cli(&["info", "replication"]).contains("master_link_status:up")
    });
}
