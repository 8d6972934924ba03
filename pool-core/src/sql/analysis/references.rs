//! The functions, tables, types and operators that a text names.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::ops::BitOr;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::sql::calls::schema_of;
use crate::sql::token::Tokens;
use crate::sql::{Dialect, Token, TokenKind};

/// An object that a text names.
///
/// Names are as the server resolves them: PostgreSQL's are cut to 63 bytes and, unless quoted, in
/// lower case. MySQL's are as written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Reference {
    /// What sort of object it is.
    pub kind: ObjectKind,
    /// The schema, or MySQL's database, if the text gives one.
    pub schema: Option<Box<str>>,
    /// Its name, or an operator's symbol.
    pub name: Box<str>,
    /// What is done with a table. [`Access::READ`] for other objects.
    pub access: Access,
    /// It is harmless unless the user has defined an object of this name: one of PostgreSQL's own
    /// functions, an operator, the `f` of `(x).f`, or an object that a string names, as in
    /// `nextval('s')`. MySQL's own functions are not listed at all.
    pub built_in: bool,
}

impl Reference {
    pub(super) fn is_users_function(&self) -> bool {
        self.kind == ObjectKind::Function && !self.built_in
    }
}

/// The sort of object that a [`Reference`] names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ObjectKind {
    /// A function, a procedure or an aggregate.
    Function,
    /// A table or a view.
    Table,
    /// A PostgreSQL type, other than the well-known ones.
    Type,
    /// A PostgreSQL operator.
    Operator,
}

/// A set of ways to use a table. A write does not include [`READ`](Self::READ) for the rows that it
/// looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access(u8);

impl Access {
    /// Its rows are read.
    pub const READ: Self = Self(1);
    /// Rows are added, or its columns' defaults are used.
    pub const INSERT: Self = Self(1 << 1);
    /// Rows are changed.
    pub const UPDATE: Self = Self(1 << 2);
    /// Rows are removed.
    pub const DELETE: Self = Self(1 << 3);
    /// It is named by DDL or by a command such as `VACUUM`.
    pub const DEFINE: Self = Self(1 << 4);
    /// All of the above.
    pub const ALL: Self = Self(0b1_1111);

    /// Everything in either set.
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether the sets have anything in common.
    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The set as a number: 1 for `READ`, 2 for `INSERT`, 4 for `UPDATE`, 8 for `DELETE`, 16 for `DEFINE`.
    pub const fn bits(self) -> u8 {
        self.0
    }

    /// The set with these [`bits`](Self::bits). Unknown bits are dropped.
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits & Self::ALL.0)
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.union(other)
    }
}

const MAX_REFERENCES: usize = 4096;
/// So many references are searched one by one, which spares the usual statement a hash table.
const SEARCHED: usize = 16;

/// The distinct references found so far.
pub(super) struct References {
    dialect: Dialect,
    list: Vec<Reference>,
    /// Where in the text each is first named.
    offsets: SmallVec<[usize; 8]>,
    /// The places in `list` past [`SEARCHED`], by hash.
    places: HashMap<u64, usize>,
    is_incomplete: bool,
    uses_defaults: bool,
}

impl References {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            list: Vec::new(),
            offsets: SmallVec::new(),
            places: HashMap::default(),
            is_incomplete: false,
            uses_defaults: false,
        }
    }

    /// Adds the table whose name ends at `name`, and returns its place.
    pub(super) fn add_table(
        &mut self,
        tokens: &[Token<'_>],
        name: usize,
        access: Access,
    ) -> Option<usize> {
        let place = self.add_named(ObjectKind::Table, tokens, name, false)?;
        self.add_access(Some(place), access);
        Some(place)
    }

    /// Adds the object whose name ends at `name`, and returns its place.
    pub(super) fn add_named(
        &mut self,
        kind: ObjectKind,
        tokens: &[Token<'_>],
        name: usize,
        built_in: bool,
    ) -> Option<usize> {
        let schema = schema_of(tokens, name).and_then(|schema| self.resolve(schema));
        let token = tokens.at(name);
        self.add(kind, schema.as_deref(), &self.resolve(token)?, built_in, token.offset)
    }

    /// Adds an object that a string at `offset` names. Nothing is done with it.
    pub(super) fn add_mentioned(&mut self, kind: ObjectKind, name: &Token<'_>, offset: usize) {
        if let Some(name) = self.resolve(name) {
            self.add(kind, None, &name, true, offset);
        }
    }

    pub(super) fn add_operator(&mut self, symbol: &str, offset: usize) {
        self.add(ObjectKind::Operator, None, cut(symbol, 63), true, offset);
    }

    pub(super) fn add_access(&mut self, place: Option<usize>, access: Access) {
        if let Some(reference) = place.and_then(|place| self.list.get_mut(place)) {
            reference.access = reference.access | access;
        }
    }

    /// Notes the word `DEFAULT`, by which an `UPDATE` runs what otherwise only an `INSERT` does.
    pub(super) fn note_default(&mut self) {
        self.uses_defaults = true;
    }

    /// Drops what is first named from `offset` on. Nothing may be added afterwards.
    pub(super) fn forget_from(&mut self, offset: usize) {
        if let Some(first) = self.offsets.iter().position(|&own| own >= offset) {
            self.list.truncate(first);
            self.is_incomplete = true;
        }
    }

    pub(super) fn is_incomplete(&self) -> bool {
        self.is_incomplete
    }

    pub(super) fn finish(mut self) -> Vec<Reference> {
        for reference in &mut self.list {
            if self.uses_defaults && reference.access.intersects(Access::UPDATE) {
                reference.access = reference.access | Access::INSERT;
            }
        }
        self.list
    }

    fn resolve<'a>(&self, token: &Token<'a>) -> Option<Cow<'a, str>> {
        let postgres = self.dialect != Dialect::MySql;
        // MySQL refuses a name of more than 64 characters.
        let longest = if postgres { 63 } else { 256 };
        let name = match token.name()? {
            Cow::Borrowed(name) => Cow::Borrowed(cut(name, longest)),
            Cow::Owned(name) => Cow::Owned(cut(&name, longest).to_owned()),
        };
        let folds = postgres
            && token.kind == TokenKind::Word
            && name.bytes().any(|b| b.is_ascii_uppercase());
        Some(if folds { name.to_ascii_lowercase().into() } else { name })
    }

    fn add(
        &mut self,
        kind: ObjectKind,
        schema: Option<&str>,
        name: &str,
        built_in: bool,
        offset: usize,
    ) -> Option<usize> {
        let key = (kind, built_in, name, schema);
        let is_same = |known: &Reference| {
            (known.kind, known.built_in, &*known.name, known.schema.as_deref()) == key
        };
        if let Some(place) = self.list.iter().take(SEARCHED).position(is_same) {
            return Some(place);
        }
        let place = self.list.len();
        if place >= SEARCHED {
            let hash = self.places.hasher().hash_one(key);
            match self.places.get(&hash) {
                Some(&known) if is_same(&self.list[known]) => return Some(known),
                _ if place == MAX_REFERENCES => {
                    self.is_incomplete = true;
                    return None;
                }
                _ => self.places.insert(hash, place),
            };
        }
        let access = if kind == ObjectKind::Table { Access(0) } else { Access::READ };
        self.offsets.push(offset);
        self.list.push(Reference {
            kind,
            schema: schema.map(Box::from),
            name: name.into(),
            access,
            built_in,
        });
        Some(place)
    }
}

/// The longest start of `name` that has whole characters and at most `longest` bytes.
fn cut(name: &str, longest: usize) -> &str {
    (0..=longest.min(name.len())).rev().find_map(|end| name.get(..end)).unwrap_or_default()
}
