//! A topic under live traffic, and a plan whose hooks control its applications.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use tempfile::TempDir;

use super::apps::{App, KEY_COUNT};
use super::hooks::{Hooks, SCRIPT_NAME};
use super::kafka::Topic;
use super::{Client, CutoverCommand, GroupKind, Hook, Kafka, Record, RecordTracker, Strategy, TEST_TIMEOUT};
use super::{CutoverProcess, HookBehavior, build_command, poll_until, wait_until};

/// The parameters of a scenario. Change any field of [`Setup::new`], then call `start`.
pub struct Setup {
    pub kafka: Kafka,
    pub strategy: Strategy,
    /// Partition counts, before and after.
    pub partition_counts: (i32, i32),
    /// The config overrides of the source.
    pub config: Vec<(&'static str, &'static str)>,
    pub producer: Client,
    pub groups: Vec<GroupKind>,
    /// Records written before any application starts.
    pub history_count: u64,
    /// The start of the source's name.
    pub topic_prefix: &'static str,
    /// The minimum digit count of the sequence number in each value, except for the Java producer's.
    pub sequence_width: usize,
}

impl Setup {
    pub fn new(strategy: Strategy) -> Self {
        Self::on_cluster(Kafka::shared(), strategy)
    }

    pub fn on_cluster(kafka: Kafka, strategy: Strategy) -> Self {
        let is_grow = strategy == Strategy::Grow;
        Self {
            kafka,
            strategy,
            partition_counts: if is_grow { (2, 3) } else { (3, 2) },
            // The fence overwrites the first, a copy overrides the second, and neither changes the third.
            config: vec![("max.message.bytes", "2000000"), ("retention.ms", "21600000"), ("segment.jitter.ms", "1234")],
            producer: Client::Librdkafka,
            groups: vec![GroupKind::FirstTopicOnly(Client::Librdkafka)],
            history_count: 5 * KEY_COUNT,
            topic_prefix: "signal",
            sequence_width: 0,
        }
    }

    /// Returns once records flow from the producer to every group.
    pub fn start(self) -> Scenario {
        let scenario = self.prepare();
        scenario.start_apps();
        scenario
    }

    /// The topic, its history, the groups' commits and the plan, with nothing running.
    pub fn prepare(self) -> Scenario {
        let kafka = self.kafka.clone();
        let source = kafka.create_unique_topic(self.topic_prefix, self.partition_counts.0, &self.config);
        let suffix = if self.strategy.has_new_name() { "-v2" } else { "" };
        let target = format!("{source}{suffix}");
        let tracker = RecordTracker::with_sequence_width(self.sequence_width);
        let groups = self.groups.iter().enumerate().map(|(index, &group)| {
            let name = format!("readers{index}-{source}");
            let app = App::create_consumer(&kafka, &tracker, &name, group);
            (name, app)
        });
        let apps = Arc::new(Apps {
            groups: groups.collect(),
            producer: App::create_producer(&kafka, &tracker, self.producer),
        });
        let hook_apps = apps.clone();
        let mut scenario = Scenario {
            hooks: Hooks::serve(move |hook, topics| hook_apps.apply_hook(hook, topics)),
            journal: format!("_cutover-{source}"),
            plan: toml::Table::new(),
            directory: TempDir::with_prefix("cutover-plan-").unwrap(),
            setup: self,
            kafka,
            target,
            tracker,
            apps,
            source,
        };
        scenario.write_plan();
        scenario.write_history();
        scenario
    }
}

pub struct Apps {
    pub producer: App,
    pub groups: BTreeMap<String, App>,
}

impl Apps {
    /// Stops or starts applications as `hook` requires. Tests of manual steps call it directly.
    pub fn apply_hook(&self, hook: Hook, topics: &[String]) {
        match hook {
            Hook::StopProducers => self.producer.stop(),
            Hook::StartProducers => self.producer.start(topics),
            Hook::StopConsumers => self.groups.values().for_each(App::stop),
            Hook::StartConsumers => self.groups.values().for_each(|app| app.start(topics)),
        }
    }
}

pub struct Scenario {
    // Fields drop in this order, so applications stop before their topics are deleted.
    pub hooks: Hooks,
    pub apps: Arc<Apps>,
    pub source: Topic,
    /// Equal to `source`, unless the strategy uses a new topic name.
    pub target: String,
    /// The plan's `cluster.prefix`.
    pub journal: String,
    pub kafka: Kafka,
    pub tracker: RecordTracker,
    pub setup: Setup,
    plan: toml::Table,
    directory: TempDir,
}

impl Scenario {
    /// Starts the default scenario on the shared broker.
    pub fn start(strategy: Strategy) -> Self {
        Setup::new(strategy).start()
    }

    /// Starts the default scenario, applies the plan, and waits for traffic on the target.
    #[track_caller]
    pub fn start_and_migrate(strategy: Strategy) -> Self {
        let scenario = Self::start(strategy);
        scenario.apply().run().assert_success();
        scenario.assert_traffic_on(&scenario.target);
        scenario
    }

    /// Starts every application on the source, and waits until records flow.
    pub fn start_apps(&self) {
        let source = [self.source.to_string()];
        self.apps.apply_hook(Hook::StartConsumers, &source);
        self.apps.apply_hook(Hook::StartProducers, &source);
        self.assert_traffic_on(&self.source);
    }

    fn write_plan(&mut self) {
        fs::write(self.directory.path().join(SCRIPT_NAME), self.hooks.format_script()).unwrap();
        let hooks = Hook::ALL.map(|hook| format!("{0} = 'bash {SCRIPT_NAME} {0}'", hook.plan_key()));
        let plan = format!(
            "topic = '{}'\npartitions = {}\n{}\n\
             [cluster]\nbootstrap_server = '{}'\nprefix = '{}'\n\
             [limits]\nquiet = '300ms'\n[hooks]\n{}",
            self.source,
            self.setup.partition_counts.1,
            self.setup.strategy.format_plan_lines(&self.target),
            self.kafka.bootstrap(),
            self.journal,
            hooks.join("\n"),
        );
        self.plan = plan.parse().unwrap();
    }

    fn write_history(&self) {
        let keys = (0..self.setup.history_count).map(|index| (index % KEY_COUNT).to_string());
        self.produce_keys(&self.source, keys);
        // As in a real group, partitions that never held a record have no commit.
        let mut committed_offsets = self.kafka.get_high_watermarks(&self.source);
        committed_offsets.retain(|_, end| std::mem::take(end) > 0);
        for group in self.apps.groups.keys().filter(|_| !committed_offsets.is_empty()) {
            self.kafka.commit_offsets(group, &self.source, &committed_offsets);
        }
    }

    /// Produces one record for each of `keys` outside the hooks' control, and adds the acks to the tracker. Topic
    /// auto-creation is enabled, as in most producers.
    pub fn produce_keys(&self, topic: &str, keys: impl IntoIterator<Item = String>) {
        let run_id = self.tracker.allocate_run_id();
        let build_record = |(index, key)| Record::new(key, self.tracker.format_value(run_id, index));
        let records: Vec<_> = (0..).zip(keys).map(build_record).collect();
        let partitioner = match self.setup.producer {
            Client::Java => "murmur2",
            Client::Librdkafka => "consistent",
        };
        let config =
            [("partitioner", partitioner), ("enable.idempotence", "true"), ("allow.auto.create.topics", "true")];
        self.kafka.produce_with_config(&config, topic, &records).unwrap();
        for record in &records {
            self.tracker.record_ack(topic, &record.value_text());
        }
    }

    /// Sets a key of the plan, such as `fence` or `limits.max_pause`.
    pub fn set_plan_key(&mut self, path: &str, value: impl Into<toml::Value>) {
        let (table, key) = self.find_plan_table(path);
        table.insert(key.to_owned(), value.into());
    }

    /// Replaces the four hooks that stop and start applications with `true`.
    pub fn disable_hooks(&mut self) {
        for hook in Hook::ALL {
            self.set_plan_key(&format!("hooks.{}", hook.plan_key()), "true");
        }
    }

    pub fn unset_plan_key(&mut self, path: &str) {
        let (table, key) = self.find_plan_table(path);
        table.remove(key);
    }

    fn find_plan_table<'a>(&mut self, path: &'a str) -> (&mut toml::Table, &'a str) {
        let Some((name, key)) = path.split_once('.') else {
            return (&mut self.plan, path);
        };
        let table = self.plan.entry(name).or_insert(toml::Table::new().into());
        (table.as_table_mut().unwrap(), key)
    }

    /// `cutover VERB PLAN`, from a directory that is not the plan's.
    pub fn build_text_command(&self, subcommand: &str) -> CutoverCommand {
        let path = self.directory.path().join("plan.toml");
        let text = self.plan.to_string();
        // Another run may be reading it.
        if fs::read_to_string(&path).ok().as_ref() != Some(&text) {
            fs::write(&path, text).unwrap();
        }
        build_command([subcommand]).args([path])
    }

    /// `cutover VERB PLAN -o json`.
    pub fn build_json_command(&self, subcommand: &str) -> CutoverCommand {
        self.build_text_command(subcommand).with_json_output()
    }

    /// `apply`, with the confirmations that this strategy needs and no others.
    pub fn apply(&self) -> CutoverCommand {
        self.build_confirmed_command("apply", self.setup.strategy == Strategy::Discard)
    }

    pub fn rollback(&self) -> CutoverCommand {
        self.build_confirmed_command("rollback", false)
    }

    /// `finish`. After dual-read the old topic's history exists nowhere else.
    pub fn finish(&self) -> CutoverCommand {
        self.build_confirmed_command("finish", self.setup.strategy == Strategy::DualRead)
    }

    fn build_confirmed_command(&self, subcommand: &str, loses_history: bool) -> CutoverCommand {
        let loss_flags = ["--confirm-history-loss", &self.source];
        let loss_flags = loss_flags.into_iter().filter(|_| loses_history);
        self.build_json_command(subcommand).args(["--yes"]).args(loss_flags)
    }

    /// Starts `command`, and returns once `hook` has acted and is blocked. `hooks.release_hanging()` unblocks it.
    #[track_caller]
    pub fn spawn_blocked_in_hook(&self, hook: Hook, command: CutoverCommand) -> CutoverProcess {
        self.hooks.set_next_behavior(hook, HookBehavior::Hang);
        let running = command.spawn();
        poll_until(TEST_TIMEOUT, || self.hooks.is_hanging() || running.has_exited());
        let (stdout, stderr) = (running.stdout(), running.stderr());
        assert!(self.hooks.is_hanging(), "{hook:?} never ran:\n{stderr}{stdout}");
        running
    }

    /// The name of the first group.
    pub fn group_id(&self) -> &str {
        self.apps.groups.keys().next().unwrap()
    }

    /// Asserts that every application runs against `topic` alone, that the topic
    /// accepts new records, and that every group reads new records.
    #[track_caller]
    pub fn assert_traffic_on(&self, topic: &str) {
        assert_eq!(self.apps.producer.list_topics(), [topic], "the producer");
        for (group, app) in &self.apps.groups {
            assert_eq!(app.list_topics(), [topic], "the group {group}");
        }
        let read = |group: &String| self.tracker.get_group_stats(group).read;
        let before: Vec<_> = self.apps.groups.keys().map(|group| (group, read(group))).collect();
        self.wait_for_writes(topic);
        for (group, count) in before {
            wait_until(&format!("{group} reads {topic}"), || read(group) > count);
        }
    }

    /// Waits until the producer has written every key to `topic` once more.
    #[track_caller]
    pub fn wait_for_writes(&self, topic: &str) {
        let expected_count = self.tracker.count_acked_records(topic) + KEY_COUNT as usize;
        wait_until(&format!("{topic} accepts writes"), || self.tracker.count_acked_records(topic) >= expected_count);
    }

    /// Stops the producer, and waits until every group has consumed every acknowledged record.
    pub fn stop_producer_and_drain(&self) {
        self.apps.producer.stop();
        let is_drained = |group: &String| self.tracker.get_group_stats(group).lost.is_empty();
        poll_until(TEST_TIMEOUT / 2, || self.apps.groups.keys().all(is_drained));
    }
}
