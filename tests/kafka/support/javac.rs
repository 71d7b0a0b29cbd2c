//! Compiles and runs the tests' own Java: broker plugins and applications.

use std::process::Command;

use tempfile::TempDir;

use super::{build_kafka_script, capture_stdout, get_kafka_version};

/// Kafka's jars.
fn get_classpath() -> String {
    capture_stdout(build_kafka_script().args(["classpath", &get_kafka_version()]))
}

/// A `java` command with Kafka's jars and `classes` on its classpath, and flags that minimize startup CPU time.
pub fn build_java_command(classes: &TempDir) -> Command {
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp"]);
    java.arg(format!("{}:{}", get_classpath(), classes.path().display()));
    java
}

/// The classes of a file under `tests/kafka`. Every warning of the compiler is an error.
pub fn compile_java(file: &str) -> TempDir {
    let (classes, source) = (TempDir::new().unwrap(), format!("{}/tests/kafka/{file}", env!("CARGO_MANIFEST_DIR")));
    let flags = ["-proc:none", "-Xlint:all,-path,-classfile,-try", "-Werror", "-cp", &get_classpath(), &source, "-d"];
    capture_stdout(
        Command::new("javac")
            .args(["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "--release", "25"])
            .args(flags)
            .arg(classes.path()),
    );
    classes
}
