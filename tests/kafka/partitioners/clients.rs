//! Each partitioner against the real clients that use it.

use std::fs;
use std::process::Command;

use serde_json::json;
use tempfile::NamedTempFile;

use crate::support::{Kafka, Record, build_command, build_java_command, capture_stdout, compile_java, for_each_case};

/// Neither is a power of two, so both show the sign handling.
const PARTITION_COUNTS: [i32; 2] = [7, 12];

/// The empty key, and ten keys of each length from 1 to 40 whose bytes cover the whole range.
fn generate_keys() -> Vec<Vec<u8>> {
    let generate_key = |index: usize| {
        let get_byte = |position: usize| xxhash_rust::xxh3::xxh3_64(format!("{index}.{position}").as_bytes()) as u8;
        (0..=index % 40).map(get_byte).collect()
    };
    (0..400).map(generate_key).chain([Vec::new()]).collect()
}

/// Runs a client program, which writes every key for each job: a partitioner's name in that client, and a topic.
fn run_client(command: &mut Command, kafka: &Kafka, jobs: &[(&str, &str)]) {
    let key_file = NamedTempFile::new().unwrap();
    let format_line = |key: Vec<u8>| String::from_iter(key.iter().map(|byte| format!("{byte:02x}"))) + "\n";
    fs::write(&key_file, String::from_iter(generate_keys().into_iter().map(format_line))).unwrap();
    let jobs = jobs.iter().map(|(partitioner, topic)| format!("{partitioner}={topic}"));
    capture_stdout(command.arg(kafka.bootstrap()).arg(key_file.path()).args(jobs));
}

/// Each case is a partitioner's name in the client, and its name in a plan. `inspect` must detect it at one
/// count, and forecast the client's placement at the other.
fn assert_client_matches(cases: &[(&str, &str)], write_keys: impl Fn(&Kafka, &[(&str, &str)])) {
    let kafka = Kafka::shared();
    let topics = Vec::from_iter(
        cases.iter().map(|_| PARTITION_COUNTS.map(|count| kafka.create_unique_topic("client", count, &[]))),
    );
    let jobs = cases.iter().zip(&topics).flat_map(|((name, _), pair)| pair.iter().map(|topic| (*name, &**topic)));
    write_keys(&kafka, &Vec::from_iter(jobs));

    for_each_case(cases.iter().enumerate(), |&(index, &(_, expected))| {
        let [source, target] = &topics[index];
        let arguments = ["inspect", source, "-b", kafka.bootstrap(), "--partitions", &PARTITION_COUNTS[1].to_string()];
        let inspection = build_command(arguments).with_json_output().run().assert_success().json;
        assert_eq!(inspection["partitioner"], expected);
        assert_eq!(inspection["keys"]["empty_records"], 1);
        if expected == "unknown" {
            return;
        }
        assert_eq!(inspection["evidence"]["candidates"], json!([expected]));
        assert_eq!(inspection["evidence"]["matches"][expected], inspection["keys"]["distinct"]);
        let mut record_counts = [0; PARTITION_COUNTS[1] as usize];
        // `crc32` does not hash the empty key, so the forecast assigns it to no partition.
        for record in
            kafka.read_records(target).iter().filter(|record| expected != "crc32" || record.key != Some(Vec::new()))
        {
            record_counts[record.partition.unwrap() as usize] += 1;
        }
        assert_eq!(inspection["forecast"]["records"], json!(record_counts));
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn partitioners_match_librdkafka() {
    let records = Vec::from_iter(generate_keys().into_iter().map(|key| Record::new(key, "x")));
    let cases = [("consistent_random", "crc32"), ("murmur2_random", "murmur2"), ("fnv1a_random", "fnv1a")];
    assert_client_matches(&cases, |kafka, jobs| {
        for (partitioner, topic) in jobs {
            kafka.produce_with_config(&[("partitioner", partitioner)], topic, &records).unwrap();
        }
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn partitioners_match_java() {
    let classes = compile_java("partitioners/KeyWriter.java");

    assert_client_matches(&[("default", "murmur2"), ("unsigned", "murmur2-unsigned")], |kafka, jobs| {
        run_client(build_java_command(&classes).arg("KeyWriter"), kafka, jobs);
    });
}

/// These download and build their clients. Go and npm cache the packages outside the source tree.
mod long {
    use std::path::{Path, PathBuf};

    use tempfile::TempDir;

    use super::super::{count_split_keys, prepare_scenario};
    use super::*;
    use crate::support::Strategy;

    fn get_source_directory(name: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kafka/partitioners").join(name)
    }

    fn install_kafkajs() -> TempDir {
        let directory = TempDir::new().unwrap();
        for name in ["package.json", "package-lock.json", "write-keys.mjs"] {
            fs::copy(get_source_directory("node").join(name), directory.path().join(name)).unwrap();
        }
        let arguments = ["ci", "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund"];
        capture_stdout(Command::new("npm").args(arguments).current_dir(&directory));
        directory
    }

    fn run_kafkajs(directory: &TempDir, kafka: &Kafka, jobs: &[(&str, &str)]) {
        run_client(Command::new("node").arg(directory.path().join("write-keys.mjs")), kafka, jobs);
    }

    #[test]
    #[ignore = "needs Kafka and Go: run scripts/test --long"]
    fn partitioners_match_sarama_and_kafka_go() {
        let output_directory = TempDir::new().unwrap();
        let binary = output_directory.path().join("write-keys");
        capture_stdout(Command::new("go").args(["build", "-o"]).arg(&binary).current_dir(get_source_directory("go")));
        let cases = [
            ("sarama-default", "fnv1a"),
            ("sarama-reference", "fnv1a-reference"),
            ("sarama-unsigned", "fnv1a-unsigned"),
            ("sarama-crc", "crc32"),
            ("sarama-murmur2", "murmur2"),
            ("sarama-reference-crc32", "crc32-masked"),
            ("kafka-go-default", "unknown"),
            ("kafka-go-hash", "fnv1a"),
            ("kafka-go-reference", "fnv1a-reference"),
            ("kafka-go-crc32", "crc32"),
            ("kafka-go-murmur2", "murmur2"),
        ];
        assert_client_matches(&cases, |kafka, jobs| run_client(&mut Command::new(&binary), kafka, jobs));
    }

    #[test]
    #[ignore = "needs Kafka and Node.js: run scripts/test --long"]
    fn partitioners_match_kafkajs() {
        let directory = install_kafkajs();
        let cases = [("DefaultPartitioner", "murmur2"), ("LegacyPartitioner", "kafkajs-legacy")];
        assert_client_matches(&cases, |kafka, jobs| run_kafkajs(&directory, kafka, jobs));
    }

    #[test]
    #[ignore = "needs Kafka and Node.js: run scripts/test --long"]
    fn topic_of_the_kafkajs_legacy_partitioner_migrates_without_split_keys() {
        let (directory, mut scenario) = (install_kafkajs(), prepare_scenario(Strategy::Keep, (12, 8), &[]));
        run_kafkajs(&directory, &scenario.kafka, &[("LegacyPartitioner", &scenario.source)]);
        scenario.set_plan_key("partitioner", "murmur2");
        assert_eq!(
            scenario.build_json_command("plan").run().assert_exit_code(4).get_codes("blockers"),
            ["partitioner-differs"]
        );

        scenario.unset_plan_key("partitioner");
        scenario.apply().run().assert_success();
        run_kafkajs(&directory, &scenario.kafka, &[("LegacyPartitioner", &scenario.target)]);
        assert_eq!(count_split_keys(&scenario.kafka, &scenario.target), 0);
    }
}
