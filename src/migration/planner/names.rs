//! The names of a migration's topics and of the tool's own IDs.

use xxhash_rust::xxh3::xxh3_64;

use crate::migration::model::{Role, TopicSide, TopicState};
use crate::plan::{Plan, Strategy};

/// Kafka's limit on the length of a topic name.
const MAX_NAME_LENGTH: usize = 249;
const STAGING_INFIX: &str = ".staging.";

#[derive(Clone, Debug)]
pub struct Names {
    pub source: String,
    pub target: String,
    /// Like `canary`, it has a digest in place of the source's name, so that a pattern subscription
    /// that matches the source does not match it.
    pub staging: String,
    pub canary: String,
    pub transactional_id: String,
    /// The start of the name of each of the rehearsal's topics.
    pub scratch_prefix: String,
}

impl Names {
    /// The names that `topic` uses or, without one, the names that a new migration with `plan` would get.
    pub fn new(plan: &Plan, topic: Option<&TopicState>) -> Self {
        match topic {
            Some(topic) => Self::from_state(&plan.cluster.prefix, topic),
            None => Self::from_strategy(&plan.cluster.prefix, &plan.topic, &plan.strategy),
        }
    }

    pub fn from_state(prefix: &str, topic: &TopicState) -> Self {
        Self::from_strategy(prefix, &topic.name, &topic.spec.strategy)
            .with_journalled_staging(prefix, topic.staging_name.as_deref())
    }

    fn from_strategy(prefix: &str, source: &str, strategy: &Strategy) -> Self {
        let digest = format_digest(source);
        Self {
            source: source.into(),
            target: strategy.new_topic().unwrap_or(source).into(),
            staging: format_name(prefix, "staging", &digest),
            canary: format_name(prefix, "canary", &digest),
            scratch_prefix: format!("{prefix}.rehearsal.{digest}."),
            transactional_id: format_name(prefix, "offsets", source),
        }
    }

    fn with_journalled_staging(self, prefix: &str, journalled_name: Option<&str>) -> Self {
        match journalled_name {
            // The prefix always comes from the plan, so a journal record cannot name an application's topic for deletion.
            Some(name) => {
                let suffix = name.rsplit(STAGING_INFIX).next().unwrap_or(name);
                Self { staging: format!("{}{suffix}", format_staging_prefix(prefix)), ..self }
            }
            None => Self {
                staging: format_name(prefix, "staging", &self.source),
                canary: format_name(prefix, "canary", &self.source),
                ..self
            },
        }
    }

    /// Never created: the dry run has the broker validate it in place of a name that exists. It starts like the source,
    /// since create policies and ACLs often match by prefix.
    pub fn format_validation_name(&self) -> String {
        format!("{}.cutover-dry-run", &self.source[..self.source.floor_char_boundary(MAX_NAME_LENGTH - 16)])
    }

    pub fn format_scratch_name(&self, number: u32) -> String {
        format!("{}{number}", self.scratch_prefix)
    }

    /// The one or two names that applications on `side` use.
    pub fn list_names_on(&self, side: TopicSide) -> Vec<&str> {
        match side {
            TopicSide::Both if self.source != self.target => vec![&self.source, &self.target],
            TopicSide::Target => vec![&self.target],
            _ => vec![&self.source],
        }
    }

    pub fn get_name(&self, role: Role) -> &str {
        match role {
            Role::Source | Role::Rebuilt | Role::Conflicting => &self.source,
            Role::Target => &self.target,
            Role::Staging => &self.staging,
        }
    }
}

/// The start of every staging topic's name under `prefix`.
pub fn format_staging_prefix(prefix: &str) -> String {
    format!("{prefix}{STAGING_INFIX}")
}

/// Every name that a released version gives the staging topic of `source`, for use without a journal.
pub fn list_staging_names(prefix: &str, source: &str) -> [String; 2] {
    [&format_digest(source), source].map(|suffix| format_name(prefix, "staging", suffix))
}

/// Decimal, because hexadecimal digits can spell a topic's name, such as `feed`.
fn format_digest(source: &str) -> String {
    format!("{:020}", xxh3_64(source.as_bytes()))
}

fn format_name(prefix: &str, kind: &str, suffix: &str) -> String {
    let mut name = format!("{prefix}.{kind}.{suffix}");
    if name.len() > MAX_NAME_LENGTH {
        let checksum = format!("-{:08x}", crc32fast::hash(name.as_bytes()));
        name.truncate(name.floor_char_boundary(MAX_NAME_LENGTH - checksum.len()));
        name += &checksum;
    }
    name
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn get_staging_name(source: &str, journalled_name: Option<&str>) -> String {
        let names = Names::from_strategy("_cutover", source, &crate::plan::Strategy::Grow);
        names.with_journalled_staging("_cutover", journalled_name).staging
    }

    #[test]
    fn journal_without_staging_name_selects_the_name_of_formats_1_and_2() {
        assert_eq!(get_staging_name("orders", None), "_cutover.staging.orders");
    }

    #[test]
    fn journalled_name_cannot_leave_the_prefix() {
        assert_eq!(get_staging_name("orders", Some("_cutover.staging.42")), "_cutover.staging.42");
        assert_eq!(get_staging_name("orders", Some("payments")), "_cutover.staging.payments");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded_config())]

        #[test]
        fn scratch_names_omit_the_source_name(source in "[A-Z][a-zA-Z0-9._-]{0,248}") {
            let names = Names::from_strategy("_cutover", &source, &crate::plan::Strategy::Grow);
            prop_assert!(!names.staging.contains(&source) && !names.canary.contains(&source));
            prop_assert_eq!(get_staging_name(&source, Some(&names.staging)), names.staging);
        }
    }
}
