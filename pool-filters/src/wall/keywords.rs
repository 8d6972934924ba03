//! The keywords that are recognised once, when a statement is tokenised, and then compared as an
//! enum.

macro_rules! keywords {
    ($($variant:ident $word:literal)*) => {
        /// The keywords that the wall meets often. Others are compared as text.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(super) enum Keyword { None, $($variant,)* }

        impl Keyword {
            pub(super) fn of(word: &str) -> Self {
                let mut buffer = [0; 16];
                let Some(lower) = buffer.get_mut(..word.len()) else { return Self::None };
                for (to, from) in lower.iter_mut().zip(word.bytes()) {
                    *to = from.to_ascii_lowercase();
                }
                match &*lower { $($word => Self::$variant,)* _ => Self::None }
            }
        }
    };
}

keywords! {
    And b"and" As b"as" Between b"between" By b"by" Case b"case" Delete b"delete"
    Distinct b"distinct" Do b"do" Else b"else" End b"end" Except b"except" Exists b"exists"
    Fetch b"fetch" For b"for" From b"from" Group b"group" Having b"having" In b"in" Insert b"insert"
    Intersect b"intersect" Into b"into" Is b"is" Join b"join" Like b"like" Limit b"limit"
    Merge b"merge" Not b"not" Offset b"offset" On b"on" Or b"or" Order b"order"
    References b"references" Replace b"replace" Returning b"returning" Select b"select" Set b"set"
    StraightJoin b"straight_join" Table b"table" Then b"then" Union b"union" Update b"update"
    Using b"using" Values b"values" When b"when" Where b"where" Window b"window" With b"with"
    Xor b"xor"
}
