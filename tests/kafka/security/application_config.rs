//! An application's own properties file as `--command-config`.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::support::{Setup, Strategy, TEST_TIMEOUT, generate_unique_name};

const CONSUMER_PROPERTIES: &str = "group.id=test-consumer-group
    group.protocol=classic
    partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor
    isolation.level=read_uncommitted
    auto.offset.reset=latest
    enable.auto.commit=true
    auto.commit.interval.ms=5000
    allow.auto.create.topics=true
    check.crcs=false
    fetch.max.wait.ms=500
    max.poll.records=500
    session.timeout.ms=45000";
const PRODUCER_PROPERTIES: &str = "acks=1
    enable.idempotence=false
    retries=0
    max.in.flight.requests.per.connection=10
    transactional.id=billing
    compression.type=none
    batch.size=16384
    linger.ms=5
    buffer.memory=33554432
    delivery.timeout.ms=120000
    request.timeout.ms=30000";

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn unsafe_properties_are_accepted_and_overridden() {
    let mut scenario = Setup::new(Strategy::Keep).prepare();
    let mut config = scenario.kafka.client_config();
    let producer: BaseProducer = config.set("transactional.id", generate_unique_name("aborted")).create().unwrap();
    producer.init_transactions(TEST_TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::<(), _>::to(&scenario.source).payload("aborted")).unwrap();
    producer.flush(TEST_TIMEOUT).unwrap();
    producer.abort_transaction(TEST_TIMEOUT).unwrap();
    let committed = scenario.kafka.read_records(&scenario.source);

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{CONSUMER_PROPERTIES}\n{PRODUCER_PROPERTIES}")).unwrap();
    scenario.set_plan_key("cluster.command_config", file.path().to_str().unwrap());
    scenario.apply().run().assert_success().assert_state("cut-over");

    let records = scenario.kafka.read_records(&scenario.target);
    assert!(committed.iter().all(|expected| records.iter().any(|record| record.value == expected.value)));
    assert!(records.iter().all(|record| record.value_text() != "aborted"));
}
