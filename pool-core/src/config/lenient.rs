//! Reads settings whose scalars may come in the wrong type: the environment gives every number as
//! text, and YAML gives a numeric password as a number.
//!
//! The `config` crate converts scalars too, but it rounds `1.5` to a whole number, turns the password
//! `1.10` into `1.1`, and quotes values in its errors.

use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Unexpected, Visitor};
use serde_json::Value;

/// Reads `T` from `value`. An error names the key, under `prefix`.
pub(crate) fn from_value<T: DeserializeOwned>(value: Value, prefix: &str) -> Result<T, String> {
    serde_path_to_error::deserialize(Lenient(value)).map_err(|error| {
        let keys = error.path().iter().map(ToString::to_string);
        let keys: Vec<_> =
            std::iter::once(prefix.to_owned()).chain(keys).filter(|key| !key.is_empty()).collect();
        match error.into_inner() {
            Problem(problem) if keys.is_empty() => problem,
            Problem(problem) => format!("{}: {problem}", keys.join(".")),
        }
    })
}

fn fold(name: &str) -> String {
    name.to_lowercase().replace(['_', '-'], "")
}

/// The known name that `given` most resembles.
fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = fold(&given.chars().take(100).collect::<String>());
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&given, &fold(name)), name));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

#[derive(Debug)]
struct Problem(String);

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Problem {}

impl de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(message.to_string())
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self(match nearest(key, known.iter().copied()) {
            Some(nearest) => format!("unknown setting; the nearest known one is `{nearest}`"),
            None => "unknown setting; there are none".to_owned(),
        })
    }

    // Serde's own message quotes the text, which may be a URL with its password.
    fn invalid_type(found: Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        match found {
            Unexpected::Str(_) => Self(format!("expected {expected}, found other text")),
            found => Self(format!("expected {expected}, found {found}")),
        }
    }
}

struct Lenient(Value);

impl IntoDeserializer<'_, Problem> for Lenient {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! parse_text_for {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
            let parsed = self.0.as_str().and_then(|text| serde_json::from_str(&text.to_lowercase()).ok());
            Self(parsed.unwrap_or(self.0)).deserialize_any(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Lenient {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(value),
            Value::String(text) => visitor.visit_string(text),
            Value::Number(number) => number.deserialize_any(visitor).map_err(de::Error::custom),
            Value::Array(items) => {
                SeqDeserializer::new(items.into_iter().map(Self)).deserialize_any(visitor)
            }
            Value::Object(entries) => {
                MapDeserializer::new(entries.into_iter().map(|(key, value)| (key, Self(value))))
                    .deserialize_any(visitor)
            }
        }
    }

    parse_text_for! {
        deserialize_bool deserialize_f32 deserialize_f64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match &self.0 {
            // `1.10` would come back as `1.1`: a wrong password, and no hint of why.
            Value::Number(number) if number.is_f64() => {
                Err(de::Error::custom("expected text: put the value in quotes"))
            }
            Value::Number(_) | Value::Bool(_) => visitor.visit_string(self.0.to_string()),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_string(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.0 {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        // A key with nothing after it, as YAML allows, keeps its default.
        if let Value::Object(entries) = &mut self.0 {
            entries.retain(|key, value| !value.is_null() || !known.contains(&key.as_str()));
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let Value::String(text) = &self.0 else {
            return self.0.deserialize_enum(name, variants, visitor).map_err(de::Error::custom);
        };
        match variants.iter().find(|variant| fold(variant) == fold(text.trim())) {
            Some(variant) => visitor.visit_enum(variant.into_deserializer()),
            None => Err(Problem(format!("expected one of {}", variants.join(", ")))),
        }
    }

    serde::forward_to_deserialize_any! {
        char bytes byte_buf unit unit_struct seq tuple tuple_struct map identifier ignored_any
    }
}
