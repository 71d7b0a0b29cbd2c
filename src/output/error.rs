use console::style;

use super::ToText;
use super::text::format_labelled;
use crate::error::{CommandError, ErrorClass};

impl ToText for CommandError {
    fn to_text(&self) -> String {
        let title = match self.class {
            ErrorClass::Waiting => style("waiting: ").yellow(),
            _ => style("error: ").red(),
        };
        let mut out = format_labelled(&title.bold().for_stderr().to_string(), &self.message);
        for (label, detail) in [("  state: ", &self.state), ("  next:  ", &self.next)] {
            out.extend(detail.iter().map(|detail| format_labelled(label, detail)));
        }
        out
    }
}
