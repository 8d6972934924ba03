//! Which changes of the schema leave the open sessions unlike new ones, in ways that no reset mends.

use foldhash::HashSet;

use super::assess::dirties;
use super::entry::{Does, Entries, Entry};
use super::{Name, Policy};
use crate::sql::{Access, ObjectKind};

pub(super) fn outdates_sessions(old: &Entries, new: &Entries, policy: &Policy) -> bool {
    let has_turned_dirty = |name| {
        [Access::READ, Access::INSERT, Access::UPDATE, Access::DELETE]
            .into_iter()
            .any(|access| dirties(name, access, new, policy) && !dirties(name, access, old, policy))
    };
    // One more object of the same name does no harm, since the routines' plans are made anew.
    let has_lost_version = |name: &Name| {
        let (Some(old), Some(new)) = (old.get(name), new.get(name)) else { return false };
        name.kind != ObjectKind::Function
            && old.parts.iter().any(|it| matches!(it.does, Does::Version(_)) && !new.has(&it.does))
    };
    login_settings(old).is_some_and(|old| Some(old) != login_settings(new))
        || compiled_in_sessions(old).into_iter().any(has_lost_version)
        || old.keys().any(has_turned_dirty)
}

fn login_settings(entries: &Entries) -> Option<Vec<&Does>> {
    let parts = entries.get(&Name::database())?.parts.iter().map(|part| &part.does);
    Some(parts.filter(|does| matches!(does, Does::LoginSettings(_))).collect())
}

/// The procedural routines, and the tables and types whose form a session keeps once it has run
/// them: those that they use, and those on which they are triggers.
pub(super) fn compiled_in_sessions(entries: &Entries) -> HashSet<&Name> {
    let is_procedural = |entry: &Entry| entry.has(&Does::Routine { is_procedural: true });
    let runs_one = |entry: &Entry| entry.uses().filter_map(|it| entries.get(it)).any(is_procedural);
    let starts = entries.iter().filter(|(name, entry)| {
        is_procedural(entry) || name.kind == ObjectKind::Table && runs_one(entry)
    });
    let (mut found, mut next) = (HashSet::default(), starts.collect::<Vec<_>>());
    while let Some((name, entry)) = next.pop() {
        if found.insert(name) {
            let is_part = |used: &&Name| match used.kind {
                ObjectKind::Type => !used.is_database(),
                ObjectKind::Table | ObjectKind::Function => is_procedural(entry),
                ObjectKind::Operator => false,
            };
            next.extend(entry.uses().filter(is_part).filter_map(|it| entries.get_key_value(it)));
        }
    }
    found
}
