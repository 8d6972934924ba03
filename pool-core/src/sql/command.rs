//! The words that statements start with.

use super::{Token, TokenKind};

macro_rules! commands {
    ($($variant:ident $word:literal)*) => {
        /// A statement's first word, in either dialect.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Command {
            $(#[doc = concat!("The word `", stringify!($variant), "`.")] $variant,)*
            /// Any other token.
            Other,
        }

        impl Command {
            /// The command that `token` spells.
            pub fn of(token: &Token<'_>) -> Self {
                let mut buffer = [0; 10];
                let word = buffer.get_mut(..token.text.len());
                let Some(word) = word.filter(|_| token.kind == TokenKind::Word) else {
                    return Self::Other;
                };
                word.copy_from_slice(token.text.as_bytes());
                word.make_ascii_uppercase();
                match &*word {
                    $($word => Self::$variant,)*
                    b"ANALYSE" => Self::Analyze,
                    b"DESC" => Self::Describe,
                    _ => Self::Other,
                }
            }

            /// The word in capitals, unless it is [`Other`](Self::Other).
            pub fn word(self) -> Option<&'static str> {
                match self {
                    $(Self::$variant => str::from_utf8($word).ok(),)*
                    Self::Other => None,
                }
            }
        }
    };
}

commands! {
    Abort b"ABORT" Alter b"ALTER" Analyze b"ANALYZE" Begin b"BEGIN" Call b"CALL" Check b"CHECK"
    Checkpoint b"CHECKPOINT" Checksum b"CHECKSUM" Close b"CLOSE" Cluster b"CLUSTER"
    Comment b"COMMENT" Commit b"COMMIT" Copy b"COPY" Create b"CREATE" Deallocate b"DEALLOCATE"
    Declare b"DECLARE" Delete b"DELETE" Describe b"DESCRIBE" Discard b"DISCARD" Do b"DO"
    Drop b"DROP" End b"END" Execute b"EXECUTE" Explain b"EXPLAIN" Fetch b"FETCH" Flush b"FLUSH"
    Get b"GET" Grant b"GRANT" Handler b"HANDLER" Help b"HELP" Import b"IMPORT" Insert b"INSERT"
    Install b"INSTALL" Kill b"KILL" Listen b"LISTEN" Load b"LOAD" Lock b"LOCK" Merge b"MERGE"
    Move b"MOVE" Notify b"NOTIFY" Optimize b"OPTIMIZE" Prepare b"PREPARE" Reassign b"REASSIGN"
    Refresh b"REFRESH" Reindex b"REINDEX" Release b"RELEASE" Rename b"RENAME" Repair b"REPAIR"
    Replace b"REPLACE" Reset b"RESET" Revoke b"REVOKE" Rollback b"ROLLBACK" Savepoint b"SAVEPOINT"
    Security b"SECURITY" Select b"SELECT" Set b"SET" Show b"SHOW" Start b"START" Table b"TABLE"
    Truncate b"TRUNCATE" Unlisten b"UNLISTEN" Unlock b"UNLOCK" Update b"UPDATE" Use b"USE"
    Vacuum b"VACUUM" Values b"VALUES" With b"WITH" Xa b"XA"
}
