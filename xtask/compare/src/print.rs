//! A script, written out for a reader.

use std::fmt::{self, Display, Formatter};

use crate::script::{Borrow, Call, End, Event, Method, Script, Step, Transaction, Value};

impl Display for Script {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (name, value) in self.globals {
            writeln!(f, "server: {name} = {value}")?;
        }
        if self.dml_only {
            writeln!(f, "account: only SELECT, INSERT, UPDATE and DELETE")?;
        }
        for parameter in &self.url {
            writeln!(f, "url: {parameter}")?;
        }
        for setup in &self.setup {
            writeln!(f, "setup: {}", setup.sql)?;
        }
        for event in &self.events {
            match event {
                Event::Borrow(Borrow::OneCall(call)) => writeln!(f, "pool.{call}")?,
                Event::Borrow(Borrow::Get(steps)) => {
                    writeln!(f, "pool.get")?;
                    write_steps(f, steps, 1)?;
                }
                Event::Outside(changes) => writeln!(f, "another program: {}", changes.join("; "))?,
            }
        }
        Ok(())
    }
}

fn write_steps(f: &mut Formatter<'_>, steps: &[Step], depth: usize) -> fmt::Result {
    let indent = "    ".repeat(depth);
    for step in steps {
        match step {
            Step::Call(call) => writeln!(f, "{indent}{call}")?,
            Step::Together(calls) => {
                writeln!(f, "{indent}awaited together")?;
                calls.iter().try_for_each(|call| writeln!(f, "{indent}    {call}"))?;
            }
            Step::Transaction(Transaction { by_sql, steps, end }) => {
                writeln!(f, "{indent}transaction{}", if *by_sql { " by SQL text" } else { "" })?;
                write_steps(f, steps, depth + 1)?;
                let end = match end {
                    End::Commit => "commit",
                    End::Rollback => "rollback",
                    End::Drop if *by_sql => "left open",
                    End::Drop => "dropped",
                };
                writeln!(f, "{indent}{end}")?;
            }
        }
    }
    Ok(())
}

impl Display for Call {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let method = match self.method {
            Method::Query => "query",
            Method::Execute => "execute",
            Method::Prepare => "prepare",
            Method::Batch => "batch",
            Method::FirstRow => "stream, dropped after one row",
            Method::Text => "text",
            Method::Raw => "raw text",
            Method::Typed => "query_typed",
            Method::CopyIn => "copy_in",
            Method::AllSets => "text, every result set",
            Method::ChangeUser => "raw change_user",
            Method::Reset => "raw reset",
        };
        write!(f, "{method}: {}", self.sql)?;
        for set in self.sets.iter().filter(|set| !set.is_empty()) {
            let values: Vec<_> = set.iter().map(Value::to_string).collect();
            write!(f, " [{}]", values.join(", "))?;
        }
        Ok(())
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Int(number) => write!(f, "{number}"),
            Self::Text(text) => write!(f, "'{text}'"),
            Self::Long(length) => write!(f, "{length} bytes"),
            Self::Began => f.write_str("the present time"),
        }
    }
}
