//! Prints two topics as one stream, each key's old records before its new ones, until Ctrl-C.
//!
//! ```sh
//! cargo run --example merged_consumer -- localhost:9092 billing orders orders_v2
//! ```
//!
//! Start it in several terminals to share the partitions out.

use std::error::Error;

use topic_cutover::MergedConsumer;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [servers, group, old_topic, new_topic] = arguments.as_slice() else {
        return Err("usage: merged_consumer HOST:PORT GROUP OLD_TOPIC NEW_TOPIC".into());
    };
    let config = [("bootstrap.servers", servers), ("group.id", group)];
    let consumer = MergedConsumer::connect(old_topic, new_topic, config).await?;

    let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());
    loop {
        let record = tokio::select! {
            record = consumer.recv() => record?,
            _ = &mut interrupt => break,
        };
        let key = record.key().unwrap_or_default().escape_ascii();
        println!("{}[{}]@{} {key}", record.topic(), record.partition(), record.offset());
        // Only now may it be committed, and new records that wait for it be delivered.
        record.finish();
    }

    for overlap in consumer.boundary().examples {
        eprintln!("key {} may be out of order", overlap.key.escape_ascii());
    }
    Ok(consumer.close().await?)
}
