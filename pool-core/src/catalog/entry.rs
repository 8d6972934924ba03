//! What is kept of the catalog's answers, and how they are fetched.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};

use super::{Body, Code, Definition, Name};
use crate::Result;
use crate::session::Session;
use crate::sql::{Access, Analysis, Dialect, Effects, Lexer, Reference, Syntax, TokenKind};

/// Chains of definitions that use each other are followed this far. What lies beyond stays unknown.
const DEEPEST: usize = 32;

pub(super) type Entries = HashMap<Name, Entry>;

/// The names that follow a dot in a text.
pub(super) type Fields = HashSet<Box<str>>;

/// All definitions of one name.
pub(super) struct Entry {
    pub(super) parts: Vec<Part>,
    /// The same for the same definitions, in any order.
    pub(super) digest: u64,
}

/// A definition, with its code analysed and let go.
pub(super) struct Part {
    pub(super) when: Access,
    pub(super) does: Does,
    pub(super) uses: Vec<Use>,
}

/// What a definition does by itself. The variants are those of [`Body`].
#[derive(PartialEq)]
pub(super) enum Does {
    Nothing,
    Version(String),
    LoginSettings(String),
    Code { effects: Effects, is_immutable: bool, fields: Fields },
    Routine { is_procedural: bool },
    OwnSettings,
    RowFunction,
    BuiltIn { is_harmless: bool },
    Hidden,
    Foreign,
    Write,
    Sequence,
    NotAtomic,
}

#[derive(Clone)]
pub(super) struct Use {
    pub(super) name: Name,
    /// `None` passes on the way in which the definition's own object is used.
    pub(super) access: Option<Access>,
    /// The word lists know it, so only a user's overload can add anything.
    pub(super) is_built_in: bool,
}

impl Use {
    pub(super) fn of(reference: &Reference, default_schema: Option<&str>) -> Self {
        let schema = reference.schema.clone().or_else(|| default_schema.map(Box::from));
        Self {
            name: Name { kind: reference.kind, schema, name: reference.name.clone() },
            access: Some(reference.access),
            is_built_in: reference.built_in,
        }
    }

    pub(super) fn of_database(access: Access) -> Self {
        Self { name: Name::database(), access: Some(access), is_built_in: false }
    }

    /// All that an analysed text uses.
    pub(super) fn all_of(analysis: &Analysis, default_schema: Option<&str>) -> Vec<Self> {
        let named = analysis.references().iter().map(|it| Self::of(it, default_schema));
        let cascades = analysis.own_effects().truncates_unnamed;
        named.chain(cascades.then(|| Self::of_database(Access::DELETE))).collect()
    }
}

impl Entry {
    fn new(definitions: Vec<Definition>) -> Self {
        let hashes =
            definitions.iter().map(|definition| FixedState::default().hash_one(definition));
        let digest = hashes.fold(0, u64::wrapping_add);
        Self { parts: definitions.into_iter().map(Part::new).collect(), digest }
    }

    pub(super) fn has(&self, does: &Does) -> bool {
        self.parts.iter().any(|part| part.does == *does)
    }

    pub(super) fn uses(&self) -> impl Iterator<Item = &Name> {
        self.parts.iter().flat_map(|part| &part.uses).map(|used| &used.name)
    }
}

impl Part {
    fn new(Definition { when, body }: Definition) -> Self {
        let one = |name, access| vec![Use { name, access, is_built_in: false }];
        let (does, uses) = match body {
            Body::Version(version) => (Does::Version(version), Vec::new()),
            Body::Routine { is_procedural } => (Does::Routine { is_procedural }, Vec::new()),
            Body::OwnSettings => (Does::OwnSettings, Vec::new()),
            Body::RowFunction(name) => (Does::RowFunction, one(name, Some(Access::READ))),
            Body::LoginSettings(settings) => (Does::LoginSettings(settings), Vec::new()),
            Body::Uses(name, access) => (Does::Nothing, one(name, Some(access))),
            Body::Forwards(name) => (Does::Nothing, one(name, None)),
            Body::Code(code) => analyse(&code),
            Body::BuiltIn { is_harmless } => (Does::BuiltIn { is_harmless }, Vec::new()),
            Body::Hidden => (Does::Hidden, Vec::new()),
            Body::Foreign => (Does::Foreign, Vec::new()),
            Body::Write => (Does::Write, Vec::new()),
            Body::Sequence => (Does::Sequence, Vec::new()),
            Body::NotAtomic => (Does::NotAtomic, Vec::new()),
        };
        Self { when, does, uses }
    }
}

fn analyse(code: &Code) -> (Does, Vec<Use>) {
    let parameters: Vec<_> = code.parameters.iter().map(String::as_str).collect();
    let analysis = Analysis::of_routine(&code.text, &parameters, code.syntax);
    let (effects, fields) = (*analysis.own_effects(), fields(&code.text, code.syntax));
    let uses = Use::all_of(&analysis, code.schema.as_deref());
    (Does::Code { effects, is_immutable: code.is_immutable, fields }, uses)
}

/// Only PostgreSQL lets a field be a call. They are given in lower case, even if quoted.
pub(super) fn fields(text: &str, syntax: Syntax) -> Fields {
    if syntax.dialect != Dialect::Postgres {
        return Fields::default();
    }
    let mut follows_dot = false;
    let tokens = Lexer::new(text, syntax).filter(|token| !token.is_trivia());
    tokens
        .filter(|token| std::mem::replace(&mut follows_dot, token.kind == TokenKind::Dot))
        .filter_map(|token| Some(token.name()?.to_ascii_lowercase().into()))
        .collect()
}

/// Looks up `wanted`, and in turn whatever their definitions use that `is_known` does not accept.
pub(super) async fn fetch(
    session: &dyn Session,
    mut wanted: HashSet<Name>,
    is_known: impl Fn(&Name) -> bool,
) -> Result<Entries> {
    let mut entries = Entries::default();
    for _ in 0..DEEPEST {
        let names: Vec<_> = wanted.drain().collect();
        if names.is_empty() {
            break;
        }
        let answers = session.look_up(&names).await?;
        for (name, definitions) in names.into_iter().zip(answers) {
            let entry = Entry::new(definitions);
            wanted.extend(entry.uses().filter(|used| !is_known(used)).cloned());
            entries.insert(name, entry);
        }
        wanted.retain(|name| !entries.contains_key(name));
    }
    Ok(entries)
}
