//! YAML as dotted keys. It is read as events, which keep a scalar as it is written: a password of
//! `007` or `1.10` is not a number.

use std::collections::HashMap;
use std::str::Chars;

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

use super::file::{Document, MAX_EXPANDED_BYTES};

const DEEPEST_NESTING: usize = 32;

struct Reader<'a> {
    parser: Parser<Chars<'a>>,
    anchors: HashMap<usize, Document>,
    /// Keys are copied at each level, and aliases copy whole trees.
    budget: usize,
}

pub(super) fn documents(text: &str) -> Result<Vec<Document>, String> {
    let parser = Parser::new_from_str(text);
    let mut reader = Reader { parser, anchors: HashMap::new(), budget: MAX_EXPANDED_BYTES };
    let mut documents = Vec::new();
    loop {
        match reader.event()? {
            Event::StreamEnd => return Ok(documents),
            Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => {}
            start => {
                let entries = reader.node(start, 0)?.into_iter();
                let entries = entries
                    .filter_map(|(key, value)| Some((key.strip_prefix('.')?.to_owned(), value)));
                documents.push(entries.collect());
            }
        }
    }
}

impl Reader<'_> {
    fn event(&mut self) -> Result<Event, String> {
        self.parser.next_token().map(|(event, _)| event).map_err(|error| {
            let hint = match error.info().contains('@') {
                true => "; put a Maven @placeholder@ in quotes, or import the built file",
                false => "",
            };
            format!("line {} is not valid YAML: {}{hint}", error.marker().line(), error.info())
        })
    }

    /// The node that begins with `start`. Its keys are relative: ``, `.key` or `[0]`.
    fn node(&mut self, start: Event, depth: usize) -> Result<Document, String> {
        if depth > DEEPEST_NESTING {
            return Err(format!("the YAML is nested over {DEEPEST_NESTING} deep"));
        }
        let (node, anchor) = match start {
            Event::Scalar(text, style, anchor, _) => {
                let is_null =
                    style == TScalarStyle::Plain && ["~", "null", "Null", "NULL"].contains(&&*text);
                (vec![(String::new(), if is_null { String::new() } else { text })], anchor)
            }
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned().unwrap_or_default();
                (self.under("", node)?, 0)
            }
            Event::SequenceStart(anchor, _) => (self.sequence(depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.mapping(depth)?, anchor),
            _ => return Err("the YAML ends early".to_owned()),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn sequence(&mut self, depth: usize) -> Result<Document, String> {
        let mut items = Document::new();
        for index in 0_usize.. {
            let start = self.event()?;
            if start == Event::SequenceEnd {
                break;
            }
            let item = self.node(start, depth + 1)?;
            items.extend(self.under(&format!("[{index}]"), item)?);
        }
        Ok(items)
    }

    fn mapping(&mut self, depth: usize) -> Result<Document, String> {
        let (mut merged, mut own) = (Document::new(), Document::new());
        loop {
            let start = self.event()?;
            if start == Event::MappingEnd {
                // Of two values for a key, the later holds.
                merged.append(&mut own);
                return Ok(merged);
            }
            let key = self.node(start, depth + 1)?.pop().unwrap_or_default().1;
            let start = self.event()?;
            let is_list = matches!(start, Event::SequenceStart(..));
            let value = self.node(start, depth + 1)?;
            match key.as_str() {
                "<<" if is_list => {
                    merged.extend(value.into_iter().rev().filter_map(|(key, value)| {
                        Some((key.split_once(']')?.1.to_owned(), value))
                    }))
                }
                "<<" => merged.extend(value),
                _ => own.extend(self.under(&format!(".{key}"), value)?),
            }
        }
    }

    fn under(&mut self, prefix: &str, node: Document) -> Result<Document, String> {
        let cost = |(key, value): &(String, String)| {
            prefix.len() + key.len() + value.len() + size_of::<(String, String)>()
        };
        let left = self.budget.checked_sub(node.iter().map(cost).sum());
        self.budget = left.ok_or("the YAML's keys and aliases expand to over 32 MiB")?;
        Ok(node.into_iter().map(|(key, value)| (format!("{prefix}{key}"), value)).collect())
    }
}
