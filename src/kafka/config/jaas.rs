//! The one login module of a `sasl.jaas.config`: `CLASS FLAG name=value ...;`.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use super::ConfigError;

pub(super) const KEY: &str = "sasl.jaas.config";

#[derive(Default)]
pub(super) struct Jaas {
    /// The class, without its package.
    pub module: String,
    pub options: BTreeMap<String, String>,
}

enum Token {
    Text(String),
    Equals,
    End,
}

pub(super) fn parse(line: &str) -> Result<Jaas, ConfigError> {
    let tokens = split_tokens(line)?;
    let (class, mut rest) = match tokens.as_slice() {
        [Token::Text(class), Token::Text(flag), rest @ ..] if is_flag(flag) => (class, rest),
        _ => return Err(describe_syntax_error("it does not start with a login module and `required`")),
    };
    let mut options = BTreeMap::new();
    while let [Token::Text(name), Token::Equals, Token::Text(value), more @ ..] = rest {
        options.insert(name.clone(), value.clone());
        rest = more;
    }
    match rest {
        [Token::End] => Ok(Jaas { module: class.rsplit('.').next().unwrap_or(class).to_owned(), options }),
        [] => Err(describe_syntax_error("it does not end with `;`")),
        [Token::End, ..] => Err(describe_syntax_error("text follows the `;`")),
        _ => Err(describe_syntax_error(&format!("option {} is not name=\"value\"", options.len() + 1))),
    }
}

fn is_flag(word: &str) -> bool {
    let flags = ["required", "requisite", "sufficient", "optional"];
    flags.iter().any(|flag| word.eq_ignore_ascii_case(flag))
}

/// The line holds a password, so the reason never quotes it.
fn describe_syntax_error(reason: &str) -> ConfigError {
    ConfigError::invalid(
        KEY,
        reason,
        r#"write MODULE required username="..." password="..."; and end each line but the last with \"#,
    )
}

fn split_tokens(line: &str) -> Result<Vec<Token>, ConfigError> {
    let mut tokens = Vec::new();
    let mut chars = line.chars().peekable();
    while let Some(first) = chars.next() {
        match first {
            '=' => tokens.push(Token::Equals),
            ';' => tokens.push(Token::End),
            '"' | '\'' => tokens.push(Token::Text(read_quoted(&mut chars, first)?)),
            '“' | '”' | '‘' | '’' => return Err(describe_syntax_error("it has curly quotes")),
            '/' if chars.next_if_eq(&'/').is_some() => _ = chars.find(|&c| c == '\n'),
            '/' if chars.next_if_eq(&'*').is_some() => {
                while chars.find(|&c| c == '*').is_some() && chars.next_if_eq(&'/').is_none() {}
            }
            _ if first.is_whitespace() => {}
            _ => {
                let in_word = |c: &char| !c.is_whitespace() && !"=;\"'".contains(*c);
                let mut word = String::from(first);
                word.extend(std::iter::from_fn(|| chars.next_if(in_word)));
                tokens.push(Token::Text(word));
            }
        }
    }
    Ok(tokens)
}

/// Escapes are those of Java's `StreamTokenizer`, which Kafka reads the line with.
fn read_quoted(chars: &mut Peekable<Chars>, quote: char) -> Result<String, ConfigError> {
    let unclosed = || describe_syntax_error("a quote is not closed");
    let mut text = String::new();
    loop {
        text.push(match chars.next().ok_or_else(unclosed)? {
            c if c == quote => return Ok(text),
            '\\' => match chars.next().ok_or_else(unclosed)? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => {
                    let more = std::iter::from_fn(|| chars.next_if(|c| c.is_digit(8)));
                    let digits = std::iter::once(first).chain(more.take(if first < '4' { 2 } else { 1 }));
                    char::from(digits.fold(0, |code, digit| code * 8 + (digit as u8 - b'0')))
                }
                other => other,
            },
            c => c,
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_quotes_escapes_bare_words_and_comments() {
        let jaas = parse(
            r#"a.b.ScramLoginModule REQUIRED /* ops **/ username = 'a"b'
               password="p;=\"\\\101\t" useKeyTab=true; // rotated yearly"#,
        )
        .unwrap();
        assert_eq!(jaas.module, "ScramLoginModule");
        assert_eq!(jaas.options["username"], "a\"b");
        assert_eq!(jaas.options["password"], "p;=\"\\A\t");
        assert_eq!(jaas.options["useKeyTab"], "true");
    }

    #[test]
    fn a_malformed_line_is_never_quoted_back() {
        for line in [
            r#"hunter2"#,
            r#"M required password="hunter2"#,
            r#"M required password="hunter2""#,
            r#"M required password "hunter2";"#,
            r#"M required password=“hunter2”;"#,
            r#"M required; hunter2 required;"#,
        ] {
            let error = parse(line).err().expect(line);
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded_config())]

        #[test]
        fn any_password_survives_quoting(password in ".*") {
            let escaped = password.replace('\\', r"\\").replace('"', "\\\"");
            let jaas = parse(&format!("M required password=\"{escaped}\";")).unwrap();
            prop_assert_eq!(&jaas.options["password"], &password);
        }

        #[test]
        fn no_text_panics(line in r#"[a-c0-9"'\\;=/* ]{0,30}"#) {
            let _ = parse(&format!("M required {line}"));
        }
    }
}

#[cfg(test)]
mod long {
    use super::*;
    use crate::kafka::wire::fuzz::fuzz_bytes;

    #[test]
    #[ignore = "fuzzes for about 10 s: run scripts/test --long"]
    fn mutated_lines_cause_no_panic_and_are_not_quoted() {
        let original =
            r#"a.b.ScramLoginModule required /* c */ username='zoé\101\377' password="hunter2\"\n" x=y; // d"#;
        fuzz_bytes(original.as_bytes(), 1_000_000, |bytes| {
            let result = parse(&String::from_utf8_lossy(bytes));
            assert!(result.as_ref().err().is_none_or(|error| !error.to_string().contains("hunter")));
            result.is_ok()
        });
    }
}
