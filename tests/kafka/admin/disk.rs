//! Disk usage and free space in the dry run.

use super::prepare_scenario;
use crate::support::{Kafka, Record, Strategy};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn dry_run_reports_log_size_and_free_disk_space() {
    let scenario = prepare_scenario(Kafka::shared(), Strategy::Keep, (3, 2));
    // 900 kB, which is stored in about 1 kB.
    scenario
        .kafka
        .produce_with_config(&[("compression.type", "gzip")], &scenario.source, &[Record::new("0", [0; 900_000])])
        .unwrap();
    let listing = scenario.kafka.run_java_tool("LogDirsCommand", &["--describe", "--topic-list", &scenario.source]);
    let sizes =
        listing.split("\"size\":").skip(1).map(|suffix| suffix.split(',').next().unwrap().parse::<u64>().unwrap());
    let expected = format!("takes {} on disk", bytesize::ByteSize(sizes.sum()).display().si());

    let plan = scenario.build_json_command("plan").run().assert_success();
    let message = plan.get_field_values("notes", "message").into_iter().find(|message| message.contains(&expected));
    assert!(message.is_some_and(|message| message.contains("broker 1 has the least free space")), "{expected}: {plan}");
}
