//! Takes a pool's table of settings from any format, before the values are given their types.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde_json::{Map, Value};

/// The keys whose values may look like a number or a flag, and must be kept as they are written.
const VERBATIM: [&str; 3] = ["password", "user", "name"];
/// The keys for which empty text means something. For the rest it is an unset variable.
const MAY_BE_EMPTY: [&str; 2] = ["password", "filters"];

pub(super) fn table<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    deserializer.deserialize_any(Table)
}

struct Table;

impl<'de> Visitor<'de> for Table {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of settings")
    }

    // Serde's own message would quote the text, which is probably a URL with its password.
    fn visit_str<E: de::Error>(self, _: &str) -> Result<Value, E> {
        Err(E::custom("expected a table of settings, found text; a URL goes under the key `url`"))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut table = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let value = match VERBATIM.contains(&key.as_str()) {
                true => entries.next_value_seed(Verbatim).map_err(|_| {
                    de::Error::custom(format!("{key}: expected text; put the value in quotes"))
                })?,
                false => entries.next_value()?,
            };
            let is_unset = value == "" && !MAY_BE_EMPTY.contains(&key.as_str());
            table.insert(key, if is_unset { Value::Null } else { value });
        }
        Ok(table.into())
    }
}

struct Verbatim;

impl<'de> DeserializeSeed<'de> for Verbatim {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Verbatim {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text")
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    // Asked for an identifier, YAML gives `007` as written. Asked for a string, a format that has
    // already made `1.10` a number would give `1.1`, where this way it is refused.
    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_identifier(self)
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.to_string().into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.to_string().into())
    }
}
