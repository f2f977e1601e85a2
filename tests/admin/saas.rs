//! A server with plans and a state file, and the files that are imported into it.

use tempfile::TempDir;

use super::*;

const RULES: &str = "\
domain: edge
descriptors:
  - key: user
    rate_limit: { rate: 2/day }
  - key: api_key
    rate_limit: { rate: 2/day }
  - key: plan
    value: pro
    descriptors:
      - key: org
        descriptors:
          - key: api_key
            rate_limit:
              - { name: spike, rate: 100/day }
              - { name: monthly, rate: 3/month, algorithm: fixed_window, per: [org] }
  - key: chat
    rate_limit:
      - { name: streams, concurrent: 2, lease: 1h }
      - { name: calls, rate: 100/hour }
  - key: login
    rate_limit: { name: tries, rate: 2/day, block_for: [2d, 5d] }
";

pub(super) struct Saas {
    server: Server,
    folder: TempDir,
}

impl Saas {
    pub fn start() -> Self {
        Self::in_folder(TempDir::new().unwrap())
    }

    fn in_folder(folder: TempDir) -> Self {
        let builder =
            Tollbar::builder().rules(RULES).flag("--state-file", folder.path().join("state"));
        Self { server: Server(builder.start()), folder }
    }

    pub fn kill_and_restart(self) -> Self {
        self.kill();
        Self::in_folder(self.folder)
    }

    /// Writes the one scratch file, and returns its path.
    pub fn file(&self, content: impl AsRef<[u8]>) -> String {
        let path = self.folder.path().join("clients.csv");
        std::fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    /// What `clients import` prints for a file with this content.
    #[track_caller]
    pub fn import(&self, content: impl AsRef<[u8]>, flags: &str) -> String {
        self.output(format!("clients import {} {flags}", self.file(content)).trim())
    }
}

impl Deref for Saas {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

/// A file that gives this many organisations a monthly limit.
pub fn customers(count: usize) -> String {
    let rows = (0..count).map(|org| format!("edge,org=org{org},monthly,{}/month\n", org + 10));
    format!("domain,descriptor,limit,rate\n{}", rows.collect::<String>())
}
