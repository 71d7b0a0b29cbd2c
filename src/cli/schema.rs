//! `cutover schema`: the JSON Schema of a plan.

use super::Exit;
use super::common::print;

pub fn run() -> Exit {
    print(&format!("{:#}\n", crate::plan::build_schema()));
    Exit::Done
}
