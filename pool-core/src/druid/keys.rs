//! The keys under `spring.datasource`: which pool each belongs to, and the notes on them.

use std::collections::{BTreeMap, BTreeSet};

use super::file::{Entry, File, fold};

pub(super) const ROOT: &str = "spring.datasource.";
const MAX_POOLS: usize = 256;
/// Spring's own blocks for other pools.
const OTHER_POOLS: [&str; 4] = ["hikari", "tomcat", "dbcp2", "oracleucp"];

struct Key {
    written: String,
    /// Folded, and without the segments that only say where a file likes to put it.
    path: String,
    /// Under `dynamic`, whose pools share nothing with the others.
    is_dynamic: bool,
    /// Under `druid`, which overrides Spring's general keys.
    is_druids: bool,
    values: Vec<String>,
    is_list: bool,
    inactive_profile: Option<String>,
    notes: Vec<String>,
}

/// A data source.
pub(super) struct Owner {
    /// The key of its block, as written.
    pub(super) key: String,
    name: Option<String>,
    is_dynamic: bool,
}

pub(super) struct Keys<'a> {
    file: &'a File<'a>,
    keys: Vec<Key>,
    /// The folded names of the named pools.
    names: BTreeSet<String>,
}

impl<'a> Keys<'a> {
    pub(super) fn of(file: &'a File<'a>) -> Result<Self, String> {
        let mut keys = Vec::new();
        for entry in &file.entries {
            let mut add = |written: String, values| {
                keys.extend(Key::new(written, values, entry));
            };
            // `a=1;b=2` holds keys of its own.
            let folded = fold(&entry.key);
            let is_packed = ["connectionproperties", "connectproperties"]
                .iter()
                .any(|end| folded.ends_with(end));
            if !(is_packed && folded.starts_with(ROOT) && entry.inactive_profile.is_none()) {
                add(entry.key.clone(), entry.values.clone());
                continue;
            }
            if entry.key.len() > 200 {
                return Err("a key under spring.datasource is over 200 bytes".to_owned());
            }
            let mut packed = entry.values.join(";");
            // A placeholder in place of a whole pair may hold several, with the rules for TLS among them.
            if packed.split(';').any(|pair| pair.trim_start().starts_with("${")) {
                let in_key = |problem| format!("{}: {problem}", entry.key.escape_debug());
                packed = file.resolve(&packed).map_err(in_key)?;
            }
            let pairs: Vec<_> = packed.split(';').filter_map(|pair| pair.split_once('=')).collect();
            if pairs.is_empty() {
                add(entry.key.clone(), entry.values.clone());
            }
            for (name, value) in pairs {
                add(format!("{}.{}", entry.key, name.trim()), vec![value.to_owned()]);
            }
        }
        let names = keys.iter().filter_map(|key| key.path.strip_suffix(".url"));
        let names = names.filter(|name| !name.contains('.') && !OTHER_POOLS.contains(name));
        Ok(Self { file, names: names.map(str::to_owned).collect(), keys })
    }

    /// Each block that has a `url`.
    pub(super) fn owners(&self) -> Result<Vec<Owner>, String> {
        let mut owners = Vec::<Owner>::new();
        for key in self.keys.iter().filter(|key| key.inactive_profile.is_none()) {
            let (name, "url") = self.split(key) else { continue };
            let is_same = |owner: &Owner| {
                owner.is_dynamic == key.is_dynamic
                    && owner.name.as_deref().map(fold).as_deref() == name
            };
            if !owners.iter().any(is_same) {
                let block = key.written.rsplit_once('.').unwrap_or_default().0;
                let written =
                    |name| block.rsplit('.').find(|part| fold(part) == name).unwrap_or(name);
                let name = name.map(|name| written(name).to_owned());
                owners.push(Owner {
                    key: block.escape_debug().to_string(),
                    name,
                    is_dynamic: key.is_dynamic,
                });
            }
            if owners.len() > MAX_POOLS {
                return Err(format!("the file has over {MAX_POOLS} data sources"));
            }
        }
        Ok(owners)
    }

    /// The pool that a key names, if any, and the rest of it.
    fn split<'k>(&self, key: &'k Key) -> (Option<&'k str>, &'k str) {
        match key.path.split_once('.') {
            Some((name, rest)) if self.names.contains(name) => (Some(name), rest),
            _ => (None, &key.path),
        }
    }

    pub(super) fn of_pool<'k>(&'k mut self, owner: &Owner) -> PoolKeys<'k> {
        let own_name = owner.name.as_deref().map(fold);
        let mut mine = Vec::new();
        for (at, key) in self.keys.iter().enumerate() {
            let (name, path) = self.split(key);
            let is_own = name == own_name.as_deref();
            let is_shared = name.is_none() && !["url", "name", "enabled"].contains(&path);
            if (is_own || is_shared)
                && key.is_dynamic == owner.is_dynamic
                && key.inactive_profile.is_none()
            {
                mine.push(((is_own, key.is_druids, at), path.to_owned()));
            }
        }
        mine.sort();
        let mut untaken = BTreeMap::new();
        for ((_, _, at), path) in mine {
            if let Some(weaker) = untaken.insert(path, at) {
                let pool = owner.name.as_ref().map(|name| format!(" in {}", name.escape_debug()));
                self.keys[weaker].note(format!("overridden{}", pool.unwrap_or_default()));
            }
        }
        PoolKeys { file: self.file, keys: &mut self.keys, untaken, name: owner.name.clone() }
    }

    pub(super) fn inactive_profiles(&self) -> Option<String> {
        let profiles: BTreeSet<_> =
            self.keys.iter().flat_map(|key| &key.inactive_profile).collect();
        (!profiles.is_empty())
            .then(|| format!("set SPRING_PROFILES_ACTIVE to choose from {profiles:?}"))
    }

    pub(super) fn into_notes(self) -> Vec<String> {
        let lines = self.keys.into_iter().flat_map(|mut key| {
            if key.notes.is_empty() {
                key.notes.push(match &key.inactive_profile {
                    Some(profile) => format!("no effect: the profile {profile:?} is not active"),
                    None => "no effect: no imported pool uses it".to_owned(),
                });
            }
            key.notes.into_iter().map(move |note| format!("{}: {note}", key.written.escape_debug()))
        });
        lines.collect()
    }
}

impl Key {
    fn new(written: String, values: Vec<String>, entry: &Entry) -> Option<Self> {
        let folded = fold(&written);
        let rest = folded.strip_prefix(ROOT)?;
        let dynamic = rest.strip_prefix("dynamic.datasource.").or(rest.strip_prefix("dynamic."));
        let segments = dynamic.unwrap_or(rest).split('.');
        let is_druids = segments.clone().any(|segment| segment == "druid");
        let path =
            segments.filter(|segment| !["druid", "filter"].contains(segment)).map(|segment| {
                match segment {
                    "jdbcurl" => "url",
                    "connectionproperties" => "connectproperties",
                    segment => segment,
                }
            });
        let path = path.collect::<Vec<_>>().join(".").replace("wall.config.", "wall.");
        // The stat filter reads its settings from the driver's properties too.
        let path = path.replace("connectproperties.stat.", "stat.");
        let (is_dynamic, is_list) = (dynamic.is_some(), entry.is_list);
        let inactive_profile = entry.inactive_profile.clone();
        Some(Self {
            written,
            path,
            is_dynamic,
            is_druids,
            values,
            is_list,
            inactive_profile,
            notes: Vec::new(),
        })
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

/// The keys in force for one pool, by path. Each is taken once.
pub(super) struct PoolKeys<'a> {
    file: &'a File<'a>,
    keys: &'a mut [Key],
    untaken: BTreeMap<String, usize>,
    pub(super) name: Option<String>,
}

/// A key that has a value.
pub(super) struct Given {
    at: usize,
    pub(super) key: String,
    /// With the placeholders replaced.
    pub(super) values: Vec<String>,
    pub(super) is_list: bool,
}

impl PoolKeys<'_> {
    /// `None` if the key is absent or empty.
    pub(super) fn take(&mut self, path: &str) -> Result<Option<Given>, String> {
        let Some(at) = self.untaken.remove(path) else { return Ok(None) };
        let key = self.keys[at].written.escape_debug().to_string();
        let values = self.keys[at].values.iter().map(|value| self.file.resolve(value));
        let values: Vec<_> =
            values.collect::<Result<_, _>>().map_err(|problem| format!("{key}: {problem}"))?;
        if values.iter().any(|value| value.contains(char::REPLACEMENT_CHARACTER)) {
            return Err(format!("{key}: the value is not UTF-8: save the file as UTF-8"));
        }
        if values.iter().all(|value| value.trim().is_empty()) {
            self.keys[at].note("no effect: it is empty".to_owned());
            return Ok(None);
        }
        Ok(Some(Given { at, key, values, is_list: self.keys[at].is_list }))
    }

    pub(super) fn note(&mut self, given: &Given, note: impl Into<String>) {
        self.keys[given.at].note(note.into());
    }

    pub(super) fn paths_under(&self, prefix: &str) -> Vec<String> {
        self.untaken.keys().filter(|path| path.starts_with(prefix)).cloned().collect()
    }

    /// Takes a key without reading its value.
    pub(super) fn pass_over(&mut self, path: &str, note: &str) {
        if let Some(at) = self.untaken.remove(path) {
            self.keys[at].note(note.to_owned());
        }
    }
}

impl Given {
    pub(super) fn text(&self) -> String {
        self.values.join(",").trim().to_owned()
    }

    pub(super) fn number(&self) -> Result<i64, String> {
        self.text().parse().map_err(|_| format!("{}: expected a whole number", self.key))
    }

    pub(super) fn flag(&self) -> Result<bool, String> {
        match self.text().to_lowercase().as_str() {
            "true" | "on" | "yes" | "1" => Ok(true),
            "false" | "off" | "no" | "0" => Ok(false),
            _ => Err(format!("{}: expected true or false", self.key)),
        }
    }
}
