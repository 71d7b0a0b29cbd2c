//! Reads one TOML table key by key, and continues after errors.
//!
//! Reading a key also registers it. So the code that reads a plan is the only list of its keys, and both the
//! suggestions for unknown keys and the JSON Schema come from that list.

use std::ops::Range;

use serde_json::{Map, Value as Json, json};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::diagnostic::Diagnostic;
use super::value::{CaseInsensitive, Value, normalize_name};
use crate::format::find_nearest;

type Entry<'a> = (&'a Spanned<DeString<'a>>, &'a Spanned<DeValue<'a>>);

/// A key of the plan, and what the file says for it.
pub(super) struct Field<T> {
    pub name: &'static str,
    /// Where the value is, if the key was written.
    pub span: Option<Range<usize>>,
    /// Absent if the key was left out, or its value is wrong.
    pub value: Option<T>,
}

/// A key that no reader consumed.
struct UnknownKey {
    table: &'static str,
    key: String,
    span: Range<usize>,
}

pub(super) struct Table<'a> {
    name: &'static str,
    unread: Vec<Entry<'a>>,
    properties: Map<String, Json>,
    required: Vec<&'static str>,
    /// Table and name of every key asked for, here or further down.
    known: Vec<(&'static str, &'static str)>,
    unknown: Vec<UnknownKey>,
    diagnostics: Vec<Diagnostic>,
}

impl<'a> Table<'a> {
    pub fn new(name: &'static str, entries: Option<&'a DeTable<'a>>) -> Self {
        let mut unread: Vec<_> = entries.into_iter().flatten().collect();
        unread.sort_by_key(|(key, _)| key.span().start);
        Self {
            name,
            unread,
            properties: Map::new(),
            required: Vec::new(),
            known: Vec::new(),
            unknown: Vec::new(),
            diagnostics: Vec::new(),
        }
    }

    pub fn read_field<T: Value>(&mut self, name: &'static str, description: &str) -> Field<T> {
        self.read_value(name, description, T::schema(), T::read)
    }

    /// A key whose value is one of a few words.
    pub fn read_enum_field<T: Clone>(
        &mut self,
        name: &'static str,
        description: &str,
        choices: &[(&str, T)],
    ) -> Field<T> {
        let names: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        self.read_value(name, description, json!({ "enum": names }), |value| {
            let written = CaseInsensitive::read(value).map_or_else(|_| String::new(), |word| word.0);
            let found = choices.iter().find(|(word, _)| normalize_name(word) == normalize_name(&written));
            found.map(|(_, meaning)| meaning.clone()).ok_or_else(|| match find_nearest(&written, names.clone()) {
                Some(word) => format!("did you mean \"{word}\"?"),
                None => format!("use one of: {}", names.join(", ")),
            })
        })
    }

    /// The value of a key that every plan must have.
    pub fn require_field<T: Clone>(&mut self, field: &Field<T>, example: &str) -> Option<T> {
        self.required.push(field.name);
        if field.span.is_none() {
            let help = format!("add `{} = {example}` above the first [table]", field.name);
            self.add_error(None, format!("`{}` is missing", field.name), help);
        }
        field.value.clone()
    }

    /// Reads the table `name` with `read`. One that is left out reads as empty.
    pub fn read_table<T>(
        &mut self,
        name: &'static str,
        description: &str,
        read: impl FnOnce(&mut Table<'a>) -> T,
    ) -> T {
        let written = self.take_value(name);
        let entries = written.and_then(|value| value.get_ref().as_table());
        if let (Some(value), None) = (written, entries) {
            self.add_error(
                Some(value.span()),
                format!("`{name}` must be a table"),
                format!("write `[{name}]` on a line of its own, with its keys below"),
            );
        }
        let mut table = Table::new(name, entries);
        let value = read(&mut table);
        self.register_key(name, description, table.build_schema());
        table.collect_unknown_keys();
        self.known.extend(table.known);
        self.unknown.extend(table.unknown);
        self.diagnostics.extend(table.diagnostics);
        value
    }

    /// Reports a key that was written where it makes no sense.
    pub fn forbid_field<T>(&mut self, field: &Field<T>, reason: &str, help: &str) {
        if field.span.is_some() {
            self.add_error(field.span.clone(), format!("`{}` {reason}", field.name), help);
        }
    }

    pub fn add_error(&mut self, span: Option<Range<usize>>, title: String, help: impl Into<String>) {
        self.diagnostics.push(Diagnostic { span, title, help: Some(help.into()) });
    }

    /// The JSON Schema of the keys asked for so far.
    pub fn build_schema(&self) -> Json {
        json!({ "type": "object", "properties": self.properties, "required": self.required, "additionalProperties": false })
    }

    /// Every error found, including unknown keys.
    pub fn into_diagnostics(mut self) -> Vec<Diagnostic> {
        self.collect_unknown_keys();
        for unknown in &self.unknown {
            let title = format!("unknown key `{}`", unknown.key.escape_debug());
            self.diagnostics.push(Diagnostic {
                span: Some(unknown.span.clone()),
                title,
                help: Some(unknown.suggest_fix(&self.known)),
            });
        }
        self.diagnostics
    }

    fn read_value<T>(
        &mut self,
        name: &'static str,
        description: &str,
        schema: Json,
        read: impl FnOnce(&DeValue<'_>) -> Result<T, String>,
    ) -> Field<T> {
        self.register_key(name, description, schema);
        let written = self.take_value(name);
        let span = written.map(Spanned::span);
        let value = written.and_then(|value| {
            read(value.get_ref())
                .map_err(|help| self.add_error(span.clone(), format!("`{name}` cannot have this value"), help))
                .ok()
        });
        Field { name, span, value }
    }

    fn register_key(&mut self, name: &'static str, description: &str, mut schema: Json) {
        schema["description"] = description.into();
        self.properties.insert(name.into(), schema);
        self.known.push((self.name, name));
    }

    fn take_value(&mut self, name: &str) -> Option<&'a Spanned<DeValue<'a>>> {
        let expected = normalize_name(name);
        let found: Vec<_> = self.unread.extract_if(.., |(key, _)| normalize_name(key.get_ref()) == expected).collect();
        for (key, _) in found.iter().skip(1) {
            self.add_error(Some(key.span()), format!("`{name}` is given twice"), "keep one of them");
        }
        found.first().map(|(_, value)| *value)
    }

    fn collect_unknown_keys(&mut self) {
        let unread = self.unread.drain(..);
        self.unknown.extend(unread.map(|(key, _)| UnknownKey {
            table: self.name,
            key: key.get_ref().to_string(),
            span: key.span(),
        }));
    }
}

impl UnknownKey {
    fn suggest_fix(&self, known: &[(&'static str, &'static str)]) -> String {
        let sibling_keys = || known.iter().filter(|(table, _)| *table == self.table).map(|(_, name)| *name);
        // A key written below a [table] line belongs to that table, which is easy to miss.
        match known.iter().find(|(_, name)| normalize_name(name) == normalize_name(&self.key)) {
            Some(("", name)) => format!("`{name}` belongs above the first [table]"),
            Some((table, name)) => format!("`{name}` belongs under [{table}]"),
            None => match find_nearest(&self.key.to_lowercase(), sibling_keys()) {
                Some(name) => format!("did you mean `{name}`?"),
                None => {
                    let lines =
                        sibling_keys().collect::<Vec<_>>().chunks(4).map(|names| names.join(", ")).collect::<Vec<_>>();
                    format!("the keys here are:\n{}", lines.join(",\n"))
                }
            },
        }
    }
}
