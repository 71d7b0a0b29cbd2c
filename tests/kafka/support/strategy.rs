//! The five strategies and their documented steps.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strategy {
    DualRead,
    Discard,
    Keep,
    Copy,
    Grow,
}

impl Strategy {
    pub const ALL: [Self; 5] = [Self::DualRead, Self::Discard, Self::Keep, Self::Copy, Self::Grow];

    pub fn list_steps(self) -> Vec<&'static str> {
        let steps = match self {
            Self::DualRead => "create-target set-offsets read-both switch-producers fence drain read-new",
            Self::Discard => {
                "stop-producers fence drain stop-consumers delete create \
                 set-offsets open start-producers start-consumers"
            }
            Self::Keep => {
                "create-staging copy-history stop-producers fence copy-tail drain stop-consumers \
                 delete create restore set-offsets open start-producers start-consumers"
            }
            Self::Copy => {
                "create-target copy-history stop-producers fence copy-tail drain stop-consumers \
                 set-offsets open start-producers start-consumers"
            }
            Self::Grow => {
                "stop-producers fence drain stop-consumers add-partitions \
                 set-offsets open start-producers start-consumers"
            }
        };
        steps.split_whitespace().collect()
    }

    /// Every crash point, in the order in which a run passes them.
    pub fn list_crash_points(self) -> Vec<String> {
        let list_step_points = |step| [format!("before:{step}"), format!("after:{step}")];
        self.list_steps().into_iter().flat_map(list_step_points).collect()
    }

    pub fn has_new_name(self) -> bool {
        matches!(self, Self::DualRead | Self::Copy)
    }

    /// The state after a complete `apply`.
    pub fn end_state(self) -> &'static str {
        match self {
            Self::Discard | Self::Grow => "finished",
            Self::DualRead | Self::Keep | Self::Copy => "cut-over",
        }
    }

    pub(super) fn format_plan_lines(self, new_topic: &str) -> String {
        match self {
            Self::DualRead => format!("strategy = 'dual-read'\nnew_topic = '{new_topic}'"),
            Self::Discard => "strategy = 'recreate'\nhistory = 'discard'".into(),
            Self::Keep => "strategy = 'recreate'\nhistory = 'keep'".into(),
            Self::Copy => format!("strategy = 'copy'\nnew_topic = '{new_topic}'"),
            Self::Grow => "strategy = 'grow'".into(),
        }
    }
}

/// Generates one test of `fn scenario(Strategy)` for each listed strategy, or for all if none is listed. The strategies
/// after `; long:` go into a module named `long`, which puts them in the long tier.
macro_rules! for_strategies {
    ($scenario:ident) => {
        for_strategies!($scenario: dual_read, discard, keep, copy, grow);
    };
    ($scenario:ident: $($name:ident),+ $(; long: $($long_name:ident),+)?) => {
        mod $scenario {
            use super::$scenario as run_scenario;

            $(for_strategies!(@test $name);)+
            $(
                mod long {
                    use super::run_scenario;

                    $(for_strategies!(@test $long_name);)+
                }
            )?
        }
    };
    (@test $name:ident) => {
        #[test]
        #[ignore = "needs Kafka: run scripts/test"]
        fn $name() {
            run_scenario(for_strategies!(@ $name));
        }
    };
    (@ dual_read) => { $crate::support::Strategy::DualRead };
    (@ discard) => { $crate::support::Strategy::Discard };
    (@ keep) => { $crate::support::Strategy::Keep };
    (@ copy) => { $crate::support::Strategy::Copy };
    (@ grow) => { $crate::support::Strategy::Grow };
}
