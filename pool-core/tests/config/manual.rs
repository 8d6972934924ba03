//! Keeps the table in docs/settings.md true.

use std::collections::BTreeSet;

use pool_core::Config;
use serde::de::{self, Deserializer, Visitor};

/// Each row's key and default.
fn rows() -> Vec<(String, String)> {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
    let page = std::fs::read_to_string(page).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| Key | Default |")).skip(2);
    let row = |line: &str| {
        let mut cells = line.split('|').skip(1).map(|cell| cell.trim().to_owned());
        (cells.next().unwrap().replace('`', ""), cells.next().unwrap())
    };
    table.take_while(|line| line.starts_with('|')).map(row).collect()
}

/// Learns a struct's keys from its derived code.
struct Keys<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for Keys<'_> {
    type Error = de::value::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = keys;
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("there are no values"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

#[test]
fn the_table_has_every_setting_once_and_no_other() {
    let mut keys = &[][..];
    Config::deserialize(Keys(&mut keys)).unwrap_err();
    let rows = rows();
    let documented: BTreeSet<_> = rows.iter().map(|(key, _)| key.as_str()).collect();
    assert_eq!(documented, keys.iter().copied().collect());
    assert_eq!(documented.len(), rows.len());
}

#[test]
fn the_tables_defaults_are_the_real_ones() {
    let defaults = serde_json::to_value(Config::default()).unwrap();
    for (key, default) in rows() {
        // A default is a TOML value in backquotes. Words mean that the setting is unset.
        let Some(value) = default.strip_prefix('`').and_then(|it| it.strip_suffix('`')) else {
            assert!(defaults[&key].is_null(), "{key} has the default {}", defaults[&key]);
            continue;
        };
        let config: Config = toml::from_str(&format!("{key} = {value}")).unwrap();
        assert_eq!(serde_json::to_value(config).unwrap(), defaults, "{key}");
    }
}
