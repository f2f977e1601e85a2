//! One suite of scenarios on a manual clock, run on every store.

mod answers;
mod blocks;
mod calendar;
mod cases;
mod charging;
pub mod clients;
pub mod concurrent;
mod equivalence;
mod in_memory;
mod pacing;
mod reports;
pub mod world;

/// Makes each scenario a test in memory, and runs them all on each kind of shared store.
macro_rules! on_every_store {
    ($($scenario:ident),+ $(,)?) => {
        mod in_memory {
            $(#[test]
            fn $scenario() {
                super::$scenario(super::Store(None));
            })+
        }

        fn run_all(url: &str) {
            $(println!("{}", stringify!($scenario));
            $scenario(Store(Some(url)));)+
        }

        #[test]
        #[ignore = "needs valkey-server"]
        fn on_valkey() {
            run_all(&crate::support::Valkey::start().url());
        }

        #[test]
        #[ignore = "needs redis-server"]
        fn on_redis() {
            run_all(&crate::support::Valkey::start_program("redis-server", "").url());
        }

        #[test]
        #[ignore = "needs redis-server-6"]
        fn on_redis_6() {
            run_all(&crate::support::Valkey::start_program("redis-server-6", "").url());
        }

        #[test]
        #[ignore = "needs nutcracker"]
        fn behind_twemproxy() {
            run_all(&crate::support::proxy::twemproxy("", false).url);
        }

        #[test]
        #[ignore = "needs valkey-server"]
        fn on_a_cluster() {
            run_all(&crate::store::groups::Cluster::start().url());
        }
    };
}
use on_every_store;
