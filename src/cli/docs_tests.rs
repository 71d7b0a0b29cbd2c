//! The manual and `--help` stay true: their plans load, their commands parse and their links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use pulldown_cmark::{CodeBlockKind, Event, Tag};

use super::Cli;
use crate::plan::Plan;

/// What a page quotes.
enum Excerpt {
    Block { language: String, text: String },
    Inline(String),
    Link(String),
}

fn collect_excerpts() -> Vec<(PathBuf, Excerpt)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = [root.to_owned(), root.join("docs")].into_iter().flat_map(|directory| fs::read_dir(directory).unwrap());
    let pages = files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|kind| kind == "md"));
    let mut excerpts = Vec::new();
    for page in pages {
        let markdown = fs::read_to_string(&page).unwrap();
        let mut events = pulldown_cmark::TextMergeStream::new(pulldown_cmark::Parser::new(&markdown));
        while let Some(event) = events.next() {
            let excerpt = match event {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => match events.next() {
                    Some(Event::Text(text)) => {
                        Excerpt::Block { language: language.into_string(), text: text.into_string() }
                    }
                    _ => continue,
                },
                Event::Code(text) => Excerpt::Inline(text.into_string()),
                Event::Start(Tag::Link { dest_url, .. }) => Excerpt::Link(dest_url.into_string()),
                _ => continue,
            };
            excerpts.push((page.clone(), excerpt));
        }
    }
    excerpts
}

/// Each `cutover` command of a script, up to the next pipe or redirection.
fn extract_commands(script: &str) -> Vec<Vec<String>> {
    let script = script.replace("\\\n", " ");
    let lines = script.lines().map(|line| line.trim().trim_start_matches("$ "));
    let arguments = lines.filter(|line| line.starts_with("cutover ")).map(|line| shlex::split(line).expect(line));
    let is_argument = |word: &String| !word.starts_with(['|', '>', '&', ';']) && !word.starts_with("2>");
    arguments.map(|arguments| arguments.into_iter().take_while(is_argument).collect()).collect()
}

/// `tolerated` lists the errors that are allowed in an inline mention.
fn find_parse_error(arguments: &[String], tolerated: &[ErrorKind]) -> Option<String> {
    let error = Cli::try_parse_from(arguments).err()?;
    (error.use_stderr() && !tolerated.contains(&error.kind())).then(|| format!("{}\n{error}", arguments.join(" ")))
}

#[track_caller]
fn assert_no_errors(min_count: usize, results: Vec<(PathBuf, Option<String>)>) {
    assert!(results.len() >= min_count, "only {} were found", results.len());
    let errors = results.into_iter().filter_map(|(page, result)| Some(format!("{}: {}", page.display(), result?)));
    let errors: Vec<_> = errors.collect();
    assert!(errors.is_empty(), "{}", errors.join("\n"));
}

#[test]
fn every_command_in_the_manual_parses() {
    let in_prose = [ErrorKind::MissingRequiredArgument, ErrorKind::ValueValidation, ErrorKind::InvalidValue];
    let mut results = Vec::new();
    for (page, excerpt) in collect_excerpts() {
        let (script, tolerated) = match &excerpt {
            Excerpt::Block { language, text } if ["sh", "console"].contains(&language.as_str()) => (text, &[][..]),
            Excerpt::Inline(text) if !text.starts_with("cutover COMMAND") => (text, &in_prose[..]),
            _ => continue,
        };
        results.extend(
            extract_commands(script).iter().map(|arguments| (page.clone(), find_parse_error(arguments, tolerated))),
        );
    }
    assert_no_errors(4, results);
}

#[test]
fn every_command_has_an_example_that_parses() {
    let result = |command: &clap::Command| {
        let examples = extract_commands(&command.get_after_help().map(ToString::to_string).unwrap_or_default());
        let missing = examples.is_empty().then(|| "its help has no example".to_owned());
        (
            command.get_name().into(),
            missing.or_else(|| examples.iter().find_map(|arguments| find_parse_error(arguments, &[]))),
        )
    };
    assert_no_errors(4, Cli::command().get_subcommands().map(result).collect());
}

#[test]
fn every_plan_in_the_manual_loads() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("plan.toml");
    let mut results = Vec::new();
    for (page, excerpt) in collect_excerpts() {
        let Excerpt::Block { language, text } = excerpt else { continue };
        if language != "toml" || text.contains("[dependencies]") {
            continue;
        }
        // An excerpt gets the keys that every plan needs.
        let needed = ["topic = 'orders'", "partitions = 12", "strategy = 'recreate'\nhistory = 'keep'"];
        let lacks = |needed: &&str| !text.lines().any(|line| line.split(' ').next() == needed.split(' ').next());
        let whole: Vec<_> = needed.into_iter().filter(lacks).chain([text.as_str()]).collect();
        fs::write(&path, whole.join("\n")).unwrap();
        results.push((page, Plan::load(&path).err().map(|error| error.message)));
    }
    assert_no_errors(4, results);
}

#[test]
fn every_link_in_the_manual_leads_to_a_file() {
    let results = collect_excerpts().into_iter().filter_map(|(page, excerpt)| match excerpt {
        Excerpt::Link(target) if !target.contains("://") => {
            let exists = page.parent()?.join(target.split('#').next()?).exists();
            Some((page, (!exists).then_some(target)))
        }
        _ => None,
    });
    assert_no_errors(4, results.collect());
}
