//! The contract suite: each test body runs against the simulator and against real Kafka, with one broker.

mod configs;
mod groups;
mod records;
mod session;
mod topics;
mod transactions;

pub use session::{Session, wait_until};

use crate::cluster::Cluster;
use crate::engine::{Network, World, run_to_completion};

/// Declares `NAME::on_simulator` and `NAME::on_kafka` for each `async fn NAME(&Session)`.
macro_rules! declare_contracts {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn on_simulator() {
                crate::contract::run_on_simulator(super::$name);
            }

            #[tokio::test]
            #[ignore = "needs Kafka: run scripts/test"]
            async fn on_kafka() {
                super::$name(&crate::contract::Session::connect_to_kafka().await).await;
            }
        }
    )*};
}
use declare_contracts;

fn run_on_simulator(body: impl AsyncFnOnce(&Session) + 'static) {
    let main = async { body(&Session::connect(Network::create_client_config(0), "contract".into()).await).await };
    run_to_completion(World::new(0, Cluster::new(1, 0)), main).1.unwrap();
}
