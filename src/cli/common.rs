//! What every command shares: the connection, and printing.

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::Path;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Args, ValueEnum};
use serde::Serialize;

use crate::error::{CommandError, ErrorCode};
use crate::format::quote_shell_word;
use crate::kafka::{ClientConfig, Cluster};
use crate::migration::{Journal, open_journal};
use crate::output::ToText;
use crate::output::text::escape_controls;
use crate::partitioning::Partitioner;
use crate::plan::{Plan, PlanSet};

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct CommonOptions {
    /// A bootstrap broker
    #[arg(short, long, global = true, env = "CUTOVER_BOOTSTRAP_SERVER", value_name = "HOST:PORT")]
    bootstrap_server: Option<String>,
    /// The client.properties that Kafka's own tools take, or librdkafka keys
    #[arg(long, global = true, env = "CUTOVER_COMMAND_CONFIG", value_name = "FILE")]
    command_config: Option<OsString>,
    /// One client property; may be repeated
    #[arg(short = 'X', global = true, value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// With json, standard output is one document
    #[arg(short, long, global = true, ignore_case = true, default_value = "text", value_name = "FORMAT")]
    output: Output,
    /// Log connections on standard error; -vv adds each request. RUST_LOG overrides it
    #[arg(short = 'v', long = "verbose", global = true, action = ArgAction::Count)]
    pub verbosity: u8,
    /// Read past a journal record that cutover did not write
    #[arg(long, global = true, value_name = "OFFSET", hide_short_help = true)]
    pub skip_journal_record: Vec<i64>,
    /// The broker that the environment names.
    #[arg(skip)]
    environment_broker: Option<String>,
    /// What another command must repeat to reach the same journal.
    #[arg(skip)]
    repeated_flags: String,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Output {
    Text,
    Json,
}

impl CommonOptions {
    /// Separates command-line values from environment values. An empty variable counts as unset.
    pub fn resolve_value_sources(&mut self, matches: &ArgMatches) {
        let is_on_command_line = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
        if !is_on_command_line("bootstrap_server") {
            self.environment_broker = self.bootstrap_server.take().filter(|broker| !broker.is_empty());
        }
        self.command_config.take_if(|file| file.is_empty() && !is_on_command_line("command_config"));
        let file = self.command_config.as_ref().filter(|_| is_on_command_line("command_config"));
        let flags = self.bootstrap_server.iter().map(|broker| ("-b", broker.clone()));
        // The values are left out, since they may be secrets.
        let keys = self.overrides.iter().filter_map(|property| Some(property.split_once('=')?.0.trim()));
        self.repeated_flags = flags
            .chain(file.map(|file| ("--command-config", file.display().to_string())))
            .chain(keys.map(|key| ("-X", format!("{key}=..."))))
            .chain(self.skip_journal_record.iter().map(|offset| ("--skip-journal-record", offset.to_string())))
            .map(|(flag, value)| format!(" {flag} {}", quote_shell_word(&value)))
            .collect();
    }

    pub fn parse_overrides(&self) -> Result<Vec<(String, String)>, CommandError> {
        let pair = |property: &String| {
            let (key, value) = property.split_once('=').ok_or_else(missing_value_error)?;
            Ok((key.trim().to_owned(), value.to_owned()))
        };
        self.overrides.iter().map(pair).collect()
    }

    /// Flags override the environment, which overrides the plan.
    fn load_client_config(&self, plan: Option<&Plan>) -> Result<ClientConfig, CommandError> {
        let plan_cluster = plan.map(|plan| &plan.cluster);
        let broker = self.environment_broker.clone().or_else(|| plan_cluster?.bootstrap_server.clone());
        let overrides =
            broker.map(|broker| ("bootstrap.servers".into(), broker)).into_iter().chain(self.parse_overrides()?);
        let config = ClientConfig::load(
            self.bootstrap_server.as_deref(),
            self.command_config().or_else(|| plan_cluster?.command_config.as_deref()),
            &Vec::from_iter(overrides),
        )?;
        let log = |line: &str| print_stderr(&format!("{}\n", escape_controls(line)));
        Ok(config.with_connection_flags(&self.repeated_flags).with_logger(log))
    }

    /// Connects, and refuses any cluster but the one that the plan pins.
    pub async fn connect(&self, plan: Option<&Plan>) -> Result<Cluster, CommandError> {
        let cluster = Cluster::connect(self.load_client_config(plan)?).await?;
        if let Some(expected_id) = plan.and_then(|plan| plan.cluster.id.as_ref()) {
            let actual_id = cluster.describe_cluster().await?.id;
            if actual_id != *expected_id {
                let bootstrap = cluster.config().bootstrap_servers();
                return Err(CommandError::refused(
                    ErrorCode::WrongCluster,
                    format!("the plan is for cluster {expected_id}, but {bootstrap} is cluster {actual_id}"),
                )
                .with_state("this command changed nothing")
                .with_next("point `-b` at the right cluster, or correct `id` under [cluster]"));
            }
        }
        Ok(cluster)
    }

    pub fn command_config(&self) -> Option<&Path> {
        self.command_config.as_deref().map(Path::new)
    }

    pub async fn connect_and_open_journal(&self, plans: &PlanSet) -> Result<(Cluster, Journal), CommandError> {
        let cluster = self.connect(Some(plans.shared())).await?;
        let journal = open_journal(&cluster, plans, &self.skip_journal_record).await?;
        Ok((cluster, journal))
    }

    pub fn is_json(&self) -> bool {
        self.output == Output::Json
    }

    /// Prints a command's result on standard output.
    pub fn print(&self, result: &(impl Serialize + ToText)) {
        if self.is_json() { print_json(result) } else { print(&result.to_text()) }
    }

    /// Prints a failure. In JSON, the fields of `extra_fields` are siblings of `error`.
    pub fn print_error(&self, error: &CommandError, extra_fields: &impl Serialize) {
        #[derive(Serialize)]
        struct Document<'a, T> {
            error: &'a CommandError,
            #[serde(flatten)]
            extra_fields: &'a T,
        }
        print_stderr(&error.to_text());
        if self.is_json() {
            print_json(&Document { error, extra_fields });
        }
    }
}

pub fn build_partitioner_parser() -> impl TypedValueParser<Value = Partitioner> {
    let named = |name: String| Partitioner::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(&name));
    PossibleValuesParser::new(Partitioner::ALL.map(Partitioner::name)).try_map(move |name| named(name).ok_or("unknown"))
}

/// Scripts that asked for JSON get it for a bad command line too.
pub fn exit_on_bad_arguments(error: &clap::Error) -> ! {
    let arguments: Vec<_> = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned()).collect();
    let is_unpaired = |pair: &[String]| pair[0] == "-X" && !pair[1].contains('=');
    // Clap would quote the unexpected argument, which is the value and may be a secret.
    let unpaired = (error.use_stderr() && arguments.windows(2).any(is_unpaired)).then(missing_value_error);
    let line = format!("{} ", arguments.join(" ")).to_lowercase().replace('=', " ");
    if error.use_stderr() && [" -o json ", " -ojson ", " --output json "].iter().any(|flag| line.contains(flag)) {
        let error = unpaired.clone().unwrap_or_else(|| CommandError::usage(ErrorCode::BadArguments, error.to_string()));
        print_json(&serde_json::json!({ "error": error }));
    }
    match unpaired {
        Some(error) => exit_with(&error),
        None => error.exit(),
    }
}

/// The text is not repeated, since it may be a secret.
fn missing_value_error() -> CommandError {
    CommandError::usage(ErrorCode::BadSettings, "each `-X` takes KEY=VALUE")
}

fn exit_with(error: &CommandError) -> ! {
    print_stderr(&error.to_text());
    std::process::exit(error.class as i32)
}

fn print_json(document: &impl Serialize) {
    let json = serde_json::to_string_pretty(document).expect("results have only string and number keys");
    print(&(json + "\n"));
}

/// Writes to standard output. A reader that has gone away, as `head` does, is no failure; a full disk is.
pub fn print(text: &str) {
    let mut stdout = std::io::stdout();
    let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    if let Some(error) = written.err().filter(|error| error.kind() != ErrorKind::BrokenPipe) {
        exit_with(&CommandError::failed(ErrorCode::System, format!("cannot write the result: {error}")));
    }
}

/// Writes to standard error, whose loss must not stop a migration.
pub fn print_stderr(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
