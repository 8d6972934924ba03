//! What the server's catalog says about the names in a statement.
//!
//! A text does not show what its functions do, or which triggers, views, defaults and policies its
//! tables have. So the first time that a pool meets a [`Name`], it asks the driver for that name's
//! [`Definition`]s ([`Session::look_up`]), and goes on with the names that those use. Together with
//! the text's own analysis that gives the statement's [`Assessment`].
//!
//! The pool keeps only the names that its statements have used, so the cost does not depend on the
//! size of the schema. While it is in use, it looks them all up again every few seconds, and at once
//! after its own DDL. That DDL, and any other that changes an answer, moves
//! [`Assessment::schema_version`].
//!
//! A driver awaits [`Run::consult_catalog`] before it sends a statement, and from then on goes by
//! [`Run::assessment`].
//!
//! [`Session::look_up`]: crate::driver::Session::look_up
//! [`Run::consult_catalog`]: crate::driver::Run::consult_catalog
//! [`Run::assessment`]: crate::driver::Run::assessment

mod assess;
mod cache;
mod entry;
mod outdated;
mod policy;

pub(crate) use self::assess::Cause;
pub(crate) use self::cache::{Catalog, Change};
pub use self::policy::first_dirty_init_sql;
pub(crate) use self::policy::{Policy, check_patterns};
pub use crate::definition::{Assessment, Body, Code, Definition, Name};
