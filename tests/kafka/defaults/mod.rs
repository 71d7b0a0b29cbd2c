//! Inputs that give a wrong result under the default config, unless the tool prevents or reports them.

mod deleted_journal;
mod dry_run;
mod duplicates;
mod slow_producer;
