//! Which filters a pool gets, in which order, and with which settings.

use std::sync::Arc;

use pool_core::filter::{Filter, FilterRegistration, FilterSettings, Setup};
use pool_core::{Config, Error, ErrorKind, Result, async_trait, submit};
use serde::Deserialize;

use crate::support::*;

/// Signs the pool's name, which so lists the chain.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Signs {
    mark: String,
    max_active: Option<usize>,
}

#[async_trait]
impl Filter for Signs {
    async fn init(&self, setup: &mut Setup<'_>) -> Result<()> {
        setup.config.name.get_or_insert_default().push_str(&self.mark);
        setup.config.max_active = self.max_active.unwrap_or(setup.config.max_active);
        Ok(())
    }
}

fn signs(mark: char) -> Signs {
    Signs { mark: mark.into(), max_active: None }
}

fn create<const MARK: char>(_: &FilterSettings<'_>) -> Result<Box<dyn Filter>> {
    Ok(Box::new(signs(MARK)))
}

/// Comes by default, so it may not sign.
struct BuiltIn;

impl Filter for BuiltIn {}

submit! { FilterRegistration::new("a", create::<'a'>).aliases(&["alpha"]) }
submit! { FilterRegistration::new("b", create::<'b'>) }
submit! { FilterRegistration::new("z", create::<'z'>).auto_load() }
submit! { FilterRegistration::new("y", create::<'y'>).auto_load() }
submit! { FilterRegistration::new("x", create::<'x'>).auto_load().order(1) }
submit! { FilterRegistration::new("built-in", |_| Ok(Box::new(BuiltIn))).by_default() }
submit! { FilterRegistration::new("typed", |it| Ok(Box::new(it.parse::<Signs>()?))).aliases(&["t"]) }
submit! { FilterRegistration::new("panics", |_| panic!("a scripted panic")) }
submit! { FilterRegistration::new("fails", |_| Err(Error::config("no licence"))) }

async fn connect(settings: impl FnOnce(Config) -> Config) -> Result<Pool> {
    let server = Server::new();
    Pool::connect(settings(Config::new(server.url()).name(""))).await
}

async fn chain(settings: impl FnOnce(Config) -> Config) -> String {
    connect(settings).await.unwrap().name().to_owned()
}

#[tokio::test(start_paused = true)]
async fn default_filters_come_only_while_filters_is_unset() {
    let has_it = |pool: Result<Pool>| pool.unwrap().report().filters.contains_key("built-in");
    assert!(has_it(connect(|config| config).await));
    assert!(has_it(connect(|config| config.filter("own", Arc::new(signs('o')))).await));
    assert!(has_it(connect(|config| config.filters("built-in")).await));
    assert!(!has_it(connect(|config| config.filters("")).await));
    assert!(!has_it(connect(|config| config.filters("a")).await));
}

#[tokio::test(start_paused = true)]
async fn named_filters_come_in_their_order_then_the_auto_loaded_ones_each_once() {
    assert_eq!(chain(|config| config.filters("")).await, "yzx");
    assert_eq!(chain(|config| config.filters("b, a")).await, "bayzx");
    assert_eq!(chain(|config| config.filters("ALPHA,z,a").filters("b,z")).await, "azbyx");
    assert_eq!(chain(|config| config.filters("z,a").skip_auto_load(true)).await, "za");
}

#[tokio::test(start_paused = true)]
async fn a_leading_exclamation_mark_clears_what_was_set_before() {
    let earlier = |config: Config| config.filters("a").filter("own", Arc::new(signs('o')));
    assert_eq!(chain(|config| earlier(config).filters("b")).await, "aobyzx");
    assert_eq!(chain(|config| earlier(config).filters("!b")).await, "byzx");
}

#[tokio::test(start_paused = true)]
async fn an_instance_takes_the_place_of_the_registered_filter_of_its_name() {
    let own = || Arc::new(signs('o'));
    assert_eq!(chain(|config| config.filters("a,b").filter("a", own())).await, "obyzx");
    assert_eq!(chain(|config| config.filters("alpha,b").filter("a", own())).await, "obyzx");
    assert_eq!(chain(|config| config.filter("z", own())).await, "oyx");
}

#[tokio::test(start_paused = true)]
async fn an_unknown_name_fails_with_the_known_ones_and_how_to_link_one() {
    let words = ["\"stta\"", "a, b, built-in", "feature", "as _;"];
    assert_fails(connect(|config| config.filters("a,stta")).await, ErrorKind::Config, &words);
    let result = connect(|config| config.filter_setting("stta", "slow", 1)).await;
    assert_fails(result, ErrorKind::Config, &words);
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_cannot_be_created_is_named() {
    assert_fails(connect(|it| it.filters("panics")).await, ErrorKind::Filter, &["`panics`"]);
    let result = connect(|config| config.filters("fails")).await;
    assert_fails(result, ErrorKind::Config, &["`fails`", "no licence"]);
}

#[tokio::test(start_paused = true)]
async fn a_filter_reads_typed_settings_and_amends_the_config_before_it_is_checked() {
    let typed = |config: Config| config.filters("typed").min_idle(10);
    let pool = connect(|config| typed(config).filter_setting("t", "max_active", "12")).await;
    assert_eq!(pool.unwrap().status().max_active, 12);

    let result = connect(|config| typed(config).filter_setting("typed", "max_active", 9)).await;
    assert_fails(result, ErrorKind::Config, &["min_idle = 10", "max_active = 9"]);
    let result = connect(|config| typed(config).filter_setting("typed", "makr", "m")).await;
    assert_fails(result, ErrorKind::Config, &["filter.typed", "makr", "mark"]);
    let twice =
        |it: Config| it.filter_setting("t", "mark", "m").filter_setting("typed", "mark", "n");
    assert_fails(connect(twice).await, ErrorKind::Config, &["a second time"]);
}
