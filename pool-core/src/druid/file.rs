//! A Spring Boot file as a flat list of keys, with its profiles and placeholders.

use std::cell::Cell;
use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use java_properties::{LineContent, PropertiesIter};

use super::keys::ROOT;
use super::yaml;

const MAX_BYTES: usize = 1 << 20;
/// The limit on what a file's aliases, or its placeholders, expand to.
pub(super) const MAX_EXPANDED_BYTES: usize = 32 << 20;
const DEEPEST_PLACEHOLDER: usize = 16;

/// One document's keys, dotted and as written, with their values.
pub(super) type Document = Vec<(String, String)>;

/// Looks up an environment variable.
pub(super) type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) struct Entry {
    pub(super) key: String,
    /// One value, or a list's.
    pub(super) values: Vec<String>,
    pub(super) is_list: bool,
    /// The profile that it belongs to, if that is not in force.
    pub(super) inactive_profile: Option<String>,
}

pub(super) struct File<'a> {
    pub(super) entries: Vec<Entry>,
    /// The entries in force by folded key, for placeholders.
    by_key: HashMap<String, usize>,
    env: Env<'a>,
    budget: Cell<usize>,
}

/// Spring matches keys ignoring case, `-` and `_`.
pub(super) fn fold(key: &str) -> String {
    key.to_lowercase().replace('[', ".").replace(['-', '_', ']'], "").replace("..", ".")
}

impl<'a> File<'a> {
    pub(super) fn read(path: &Path, env: Env<'a>) -> Result<Self, String> {
        let parse = match path.extension().map(|it| it.to_string_lossy().to_lowercase()).as_deref()
        {
            Some("yml" | "yaml") => yaml::documents,
            Some("properties") => properties,
            _ => return Err("the name must end in .yml, .yaml or .properties".to_owned()),
        };
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| error.to_string())?;
        if bytes.len() > MAX_BYTES {
            return Err("the file is over 1 MiB".to_owned());
        }
        let documents = parse(&encoding_rs::UTF_8.decode(&bytes).0)?;

        // The documents without a profile say which profiles are active.
        let mut file = Self {
            entries: Vec::new(),
            by_key: HashMap::new(),
            env,
            budget: Cell::new(MAX_EXPANDED_BYTES),
        };
        let documents = documents.into_iter().map(entries_of);
        let (common, profiled): (Vec<_>, Vec<_>) =
            documents.partition(|it| profile_of(it).is_none());
        common.into_iter().for_each(|entries| file.add(entries, None));
        let active = match file.resolve("${spring.profiles.active:}") {
            Err(problem) if !profiled.is_empty() => {
                return Err(format!("spring.profiles.active: {problem}"));
            }
            Ok(active) if !active.trim().is_empty() => active,
            // A file that is all one profile's is meant to be read.
            _ if file.entries.is_empty() && profiled.len() == 1 => {
                profile_of(&profiled[0]).unwrap_or_default()
            }
            _ => "default".to_owned(),
        };
        for entries in profiled {
            let profile = profile_of(&entries).filter(|wanted| !is_active(wanted, &active));
            file.add(entries, profile);
        }
        file.apply_environment();
        Ok(file)
    }

    /// As in Spring, a variable such as `SPRING_DATASOURCE_URL` outranks the file's key. The
    /// variables of the login count without one too.
    fn apply_environment(&mut self) {
        for entry in self.entries.iter_mut().filter(|entry| entry.inactive_profile.is_none()) {
            if fold(&entry.key).starts_with(ROOT)
                && let Some(value) = (self.env)(&variable_of(&entry.key))
            {
                (entry.values, entry.is_list) = (vec![value], false);
            }
        }
        // Beside a named data source's URL, this one would make another pool.
        let is_url = |key: &String| key.ends_with(".url") || key.ends_with(".jdbcurl");
        let has_url = self.by_key.keys().any(|key| key.starts_with(ROOT) && is_url(key));
        for key in ["username", "password"].into_iter().chain((!has_url).then_some("url")) {
            let key = format!("{ROOT}{key}");
            if !self.by_key.contains_key(&key)
                && let Some(value) = (self.env)(&variable_of(&key))
            {
                let entry =
                    Entry { key, values: vec![value], is_list: false, inactive_profile: None };
                self.add(vec![entry], None);
            }
        }
    }

    fn add(&mut self, entries: Vec<Entry>, inactive_profile: Option<String>) {
        let inactive_profile = inactive_profile.map(|name| name.chars().take(100).collect());
        for entry in entries {
            if inactive_profile.is_none() {
                self.by_key.insert(fold(&entry.key), self.entries.len());
            }
            self.entries.push(Entry { inactive_profile: inactive_profile.clone(), ..entry });
        }
    }

    /// Replaces each `${name}` or `${name:default}`, from the environment and then from the file.
    pub(super) fn resolve(&self, text: &str) -> Result<String, String> {
        self.expand(text, 0)
    }

    fn expand(&self, mut text: &str, depth: usize) -> Result<String, String> {
        let left = self
            .budget
            .get()
            .checked_sub(text.len() + size_of::<String>())
            .filter(|_| depth <= DEEPEST_PLACEHOLDER)
            .ok_or("its placeholders refer to themselves, or expand to over 32 MiB")?;
        self.budget.set(left);
        let mut expanded = String::new();
        while let Some((before, inside, after)) = split_placeholder(text) {
            let (name, default) =
                inside.split_once(':').map_or((inside, None), |(name, rest)| (name, Some(rest)));
            let in_file =
                || self.by_key.get(&fold(name)).map(|&at| self.entries[at].values.join(","));
            expanded += before;
            expanded += &match (self.env)(name).or_else(|| (self.env)(&variable_of(name))) {
                Some(value) => value,
                None => {
                    let value = in_file().or(default.map(str::to_owned)).ok_or_else(|| {
                        format!(
                            "the placeholder ${{{}}} has no value: set that environment variable",
                            name.escape_debug()
                        )
                    })?;
                    self.expand(&value, depth + 1)?
                }
            };
            text = after;
        }
        Ok(expanded + text)
    }
}

fn variable_of(key: &str) -> String {
    key.to_uppercase().replace('.', "_").replace('-', "")
}

fn split_placeholder(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once("${")?;
    let mut depth = 1_usize;
    let end = rest.find(|c| {
        depth = depth + usize::from(c == '{') - usize::from(c == '}');
        depth == 0
    })?;
    Some((before, &rest[..end], &rest[end + 1..]))
}

/// Gathers `key[0]`, `key[1]` and so on into one entry.
fn entries_of(document: Document) -> Vec<Entry> {
    let (mut entries, mut lists) = (Vec::<Entry>::new(), HashMap::new());
    for (key, value) in document {
        let item = key.strip_suffix(']').and_then(|key| key.rsplit_once('['));
        let item = item.filter(|(_, index)| index.parse::<usize>().is_ok());
        let (key, at) = match item {
            Some((list, _)) => (list, *lists.entry(fold(list)).or_insert(entries.len())),
            None => (key.as_str(), entries.len()),
        };
        if at == entries.len() {
            entries.push(Entry {
                key: key.to_owned(),
                values: Vec::new(),
                is_list: item.is_some(),
                inactive_profile: None,
            });
        }
        entries[at].values.push(value);
    }
    entries
}

fn profile_of(document: &[Entry]) -> Option<String> {
    let names_profile = |entry: &&Entry| {
        matches!(fold(&entry.key).as_str(), "spring.profiles" | "spring.config.activate.onprofile")
    };
    document
        .iter()
        .find(names_profile)
        .map(|entry| entry.values.join(","))
        .filter(|it| !it.is_empty())
}

fn is_active(wanted: &str, active: &str) -> bool {
    let has = |name: &str| active.splitn(64, ',').any(|active| active.trim() == name.trim());
    wanted.split([',', '|']).any(|all| {
        all.split('&').all(|name| name.trim().strip_prefix('!').map_or(has(name), |not| !has(not)))
    })
}

fn properties(text: &str) -> Result<Vec<Document>, String> {
    let (mut documents, mut document) = (Vec::new(), Document::new());
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        match line.map_err(|error| error.to_string())?.consume_content() {
            LineContent::KVPair(key, value) => document.push((key, value)),
            LineContent::Comment(text) if text == "---" => {
                documents.push(std::mem::take(&mut document))
            }
            LineContent::Comment(_) => {}
        }
    }
    documents.push(document);
    Ok(documents)
}
