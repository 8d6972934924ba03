//! Which filters a pool gets: the link-time registry, and the `filters` setting.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::Filter;
use crate::config::{self, units};
use crate::{Config, Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Load {
    ByName,
    ByDefault,
    Always,
}

/// Makes a filter known at link time, through [`submit!`](crate::submit).
#[derive(Debug)]
pub struct FilterRegistration {
    name: &'static str,
    aliases: &'static [&'static str],
    load: Load,
    order: i32,
    create: fn(&FilterSettings<'_>) -> Result<Box<dyn Filter>>,
}

inventory::collect!(FilterRegistration);

impl FilterRegistration {
    /// A filter that pools get by naming it in `filters`. `create` makes one instance for each.
    pub const fn new(
        name: &'static str,
        create: fn(&FilterSettings<'_>) -> Result<Box<dyn Filter>>,
    ) -> Self {
        Self { name, aliases: &[], load: Load::ByName, order: 0, create }
    }

    /// Other names that `filters` may use for it.
    #[must_use]
    pub const fn aliases(mut self, aliases: &'static [&'static str]) -> Self {
        self.aliases = aliases;
        self
    }

    /// Adds it to every pool, after the named filters, unless `skip_auto_load` is set.
    #[must_use]
    pub const fn auto_load(mut self) -> Self {
        self.load = Load::Always;
        self
    }

    /// Adds it to every pool that leaves `filters` unset, as a Cargo feature does for a built-in.
    /// Such a filter must not amend the settings.
    #[must_use]
    pub const fn by_default(mut self) -> Self {
        self.load = Load::ByDefault;
        self
    }

    /// Its place among the filters that come without being named: lower first, then by name.
    #[must_use]
    pub const fn order(mut self, order: i32) -> Self {
        self.order = order;
        self
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }

    fn answers_to(&self, name: &str) -> bool {
        self.names().any(|own| own.eq_ignore_ascii_case(name))
    }
}

/// A filter's own settings: what stands under `filter.<name>`.
#[derive(Clone, Copy)]
pub struct FilterSettings<'a> {
    name: &'a str,
    value: Option<&'a Value>,
}

impl FilterSettings<'_> {
    /// Reads them as `T`, which should have `#[serde(default, deny_unknown_fields)]`. Numbers and
    /// flags may come as text, and [`config::units`] has the forms for durations and sizes.
    ///
    /// # Errors
    /// [`Config`](crate::ErrorKind::Config), with the key that is unknown or has a bad value.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let value = self.value.filter(|value| !value.is_null()).cloned();
        let value = value.unwrap_or_else(|| serde_json::Map::new().into());
        config::from_value(value, &format!("filter.{}", self.name)).map_err(Error::config)
    }
}

impl std::fmt::Debug for FilterSettings<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FilterSettings").field("name", &self.name).finish_non_exhaustive()
    }
}

/// The `filters` setting, with the instances that were given in code.
#[derive(Clone, Default)]
pub(crate) struct FilterList {
    listed: Vec<(String, Option<Arc<dyn Filter>>)>,
    /// Whether any names were given, even none.
    picked: bool,
}

/// One place in a pool's chain, before the filter is made.
pub(crate) enum Choice {
    Registered(&'static FilterRegistration),
    Instance(String, Arc<dyn Filter>),
}

impl Choice {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Registered(registration) => registration.name,
            Self::Instance(name, _) => name,
        }
    }

    pub(crate) fn may_amend_settings(&self) -> bool {
        !matches!(self, Self::Registered(FilterRegistration { load: Load::ByDefault, .. }))
    }

    pub(crate) fn create(&self, config: &Config) -> Result<Arc<dyn Filter>> {
        match self {
            Self::Instance(_, filter) => Ok(filter.clone()),
            Self::Registered(registration) => {
                let value = config.filter.iter().find(|(name, _)| registration.answers_to(name));
                let settings = FilterSettings {
                    name: registration.name,
                    value: value.map(|(_, value)| value),
                };
                (registration.create)(&settings).map(Arc::from)
            }
        }
    }
}

impl FilterList {
    pub(crate) fn add_names(&mut self, names: &str) {
        self.picked = true;
        let cleared = names.trim_start().strip_prefix('!').inspect(|_| self.listed.clear());
        self.listed.extend(
            units::split_names(cleared.unwrap_or(names)).map(|name| (name.to_owned(), None)),
        );
    }

    pub(crate) fn add_instance(&mut self, name: String, filter: Arc<dyn Filter>) {
        self.listed.push((name, Some(filter)));
    }

    /// The chain that `config` asks for, in order and with each filter once.
    pub(crate) fn choose(config: &Config) -> Result<Vec<Choice>> {
        let registry = Registry::load()?;
        let list = &config.filters;
        let mut wanted = Vec::new();
        wanted.extend(registry.loaded(Load::ByDefault).filter(|_| !list.picked));
        for (name, instance) in &list.listed {
            wanted.push(match instance {
                Some(filter) => Choice::Instance(name.clone(), filter.clone()),
                None => match list
                    .listed
                    .iter()
                    .find(|(other, instance)| other == name && instance.is_some())
                {
                    Some((_, Some(filter))) => Choice::Instance(name.clone(), filter.clone()),
                    _ => Choice::Registered(registry.find(name, "filters")?),
                },
            });
        }
        wanted.extend(registry.loaded(Load::Always).filter(|_| !config.skip_auto_load));

        let mut chain: Vec<Choice> = Vec::new();
        for choice in wanted {
            match (chain.iter_mut().find(|earlier| earlier.name() == choice.name()), &choice) {
                (None, _) => chain.push(choice),
                (Some(earlier), Choice::Instance(..)) => *earlier = choice,
                (Some(_), Choice::Registered(_)) => {}
            }
        }
        // Settings for a misspelt filter would otherwise vanish without a word.
        let mut configured = Vec::new();
        for name in
            config.filter.keys().filter(|&name| chain.iter().all(|choice| choice.name() != name))
        {
            let known = registry.find(name, "filter")?.name;
            if config.filter.contains_key(known) && known != name || configured.contains(&known) {
                return Err(Error::config(format!(
                    "filter.{name} sets the filter `{known}` a second time"
                )));
            }
            configured.push(known);
        }
        Ok(chain)
    }
}

/// The linked registrations, in their stable order.
struct Registry(Vec<&'static FilterRegistration>);

impl Registry {
    fn load() -> Result<Self> {
        let mut all: Vec<_> = inventory::iter::<FilterRegistration>().collect();
        all.sort_by_key(|registration| (registration.order, registration.name));
        for (place, registration) in all.iter().enumerate() {
            let taken = |name: &&str| all[..place].iter().any(|earlier| earlier.answers_to(name));
            if let Some(name) = registration.names().find(taken) {
                return Err(Error::config(format!(
                    "two linked filters are both registered as `{name}`"
                )));
            }
        }
        Ok(Self(all))
    }

    fn loaded(&self, load: Load) -> impl Iterator<Item = Choice> {
        self.0
            .iter()
            .filter(move |registration| registration.load == load)
            .map(|&registration| Choice::Registered(registration))
    }

    fn find(&self, name: &str, setting: &str) -> Result<&'static FilterRegistration> {
        self.0.iter().copied().find(|registration| registration.answers_to(name)).ok_or_else(|| {
            let names: Vec<_> = self.0.iter().map(|registration| registration.name).collect();
            let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            Error::config(format!(
                "{setting}: unknown filter {name:?} (registered: {names}). A built-in filter needs its Cargo \
                 feature on the driver crate; another crate's needs `use that_crate as _;` to be linked"
            ))
        })
    }
}

impl<'de> Deserialize<'de> for FilterList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut list = Self::default();
        list.add_names(&units::one_or_many(deserializer)?.join(","));
        Ok(list)
    }
}

impl Serialize for FilterList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let names: Vec<_> = self.listed.iter().map(|(name, _)| name.as_str()).collect();
        self.picked.then(|| names.join(",")).serialize(serializer)
    }
}
