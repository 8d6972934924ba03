//! Druid's keys that stand alone, by their folded paths.

use self::Form::{Count, Flag, Limit, Millis, Opposite, Seconds, Text};
use self::Zero::{Default, Off};

/// How Druid writes a value.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Text,
    Flag,
    /// A flag whose setting says the opposite.
    Opposite,
    Count,
    Limit(Zero),
    Millis(Zero),
    Seconds(Zero),
}

/// What becomes of zero or less, which to Druid is no limit.
#[derive(Clone, Copy)]
pub(super) enum Zero {
    Off,
    /// The pool would hang without this limit, or has a use for it that Druid has not.
    Default,
}

/// A key, its form and its setting. Of two keys for one setting, the earlier holds.
pub(super) type Row = (&'static str, Form, &'static str);

pub(super) const POOL: &[Row] = &[
    ("name", Text, "name"),
    ("username", Text, "user"),
    ("dbtype", Text, "db_type"),
    ("initialsize", Count, "initial_size"),
    ("minidle", Count, "min_idle"),
    ("maxactive", Count, "max_active"),
    ("maxwait", Millis(Off), "max_wait"),
    ("maxwaitthreadcount", Limit(Off), "max_waiters"),
    ("failfast", Flag, "fail_fast"),
    ("connecttimeout", Millis(Default), "connect_timeout"),
    ("logintimeout", Seconds(Default), "connect_timeout"),
    ("querytimeout", Seconds(Off), "query_timeout"),
    // It bounds the silence before the first row, as `query_timeout` does.
    ("sockettimeout", Millis(Default), "query_timeout"),
    ("transactionquerytimeout", Seconds(Default), "transaction_query_timeout"),
    ("testwhileidle", Flag, "test_while_idle"),
    ("testonborrow", Flag, "test_on_borrow"),
    ("testonreturn", Flag, "test_on_return"),
    ("validationquerytimeout", Seconds(Default), "validation_timeout"),
    ("minevictableidletimemillis", Millis(Default), "idle_timeout"),
    ("phytimeoutmillis", Millis(Default), "max_lifetime"),
    ("maxevictableidletimemillis", Millis(Default), "max_lifetime"),
    ("keepalivebetweentimemillis", Millis(Default), "keep_alive_interval"),
    ("phymaxusecount", Limit(Off), "max_uses"),
    ("maxpoolpreparedstatementperconnectionsize", Limit(Default), "statement_cache_size"),
    ("maxopenpreparedstatements", Limit(Default), "statement_cache_size"),
    ("useglobaldatasourcestat", Flag, "global_stats"),
];

pub(super) const ABANDONED: &[Row] = &[
    ("removeabandonedtimeoutmillis", Millis(Default), "remove_abandoned"),
    ("removeabandonedtimeout", Seconds(Default), "remove_abandoned"),
];

pub(super) const FILTERS: &[Row] = &[
    ("stat.slowsqlmillis", Millis(Default), "filter.stat.slow_threshold"),
    ("stat.logslowsql", Flag, "filter.stat.log_slow"),
    ("wall.multistatementallow", Flag, "filter.wall.allow_multi_statement"),
    ("wall.selectwherealwaytruecheck", Opposite, "filter.wall.allow_always_true_or"),
    ("wall.mustparameterized", Flag, "filter.wall.deny_literals_in_conditions"),
    ("wall.selectallcolumnallow", Opposite, "filter.wall.deny_select_star"),
    // Not the `permit` lists: Druid's make exceptions, where ours refuse all the rest.
    ("wall.denytables", Text, "filter.wall.deny_tables"),
    ("wall.denyschemas", Text, "filter.wall.deny_schemas"),
    ("wall.denyfunctions", Text, "filter.wall.deny_functions"),
    ("wall.denyvariants", Text, "filter.wall.deny_variables"),
    ("wall.readonlytables", Text, "filter.wall.read_only_tables"),
];

/// The wall's switches for kinds of statement, and their names in `deny_statements`.
pub(super) const STATEMENTS: &[(&str, &str)] = &[
    ("wall.selectallow", "select"),
    ("wall.insertallow", "insert"),
    ("wall.updateallow", "update"),
    ("wall.deleteallow", "delete"),
    ("wall.mergeallow", "merge"),
    ("wall.replaceallow", "replace"),
    ("wall.truncateallow", "truncate"),
    ("wall.createtableallow", "create"),
    ("wall.altertableallow", "alter"),
    ("wall.droptableallow", "drop"),
    ("wall.callallow", "call"),
    ("wall.locktableallow", "lock"),
    ("wall.setallow", "set"),
    ("wall.showallow", "show"),
];

/// Space-separated keys, each standing also for all below it, and their note.
#[rustfmt::skip]
pub(super) const WITHOUT_EFFECT: &[(&str, &str)] = &[
    ("type driverclassname driver", "no effect: the URL chooses the driver"),
    ("statviewservlet", "not imported: the console is served only where the program mounts it, with a login of its own"),
    ("webstatfilter aoppatterns aop", "no effect: it measures Java's web requests and beans"),
    ("timebetweenevictionrunsmillis numtestsperevictionrun", "no effect: the pool times its own sweeps, and validates after validate_after_idle"),
    ("keepalive", "no effect: idle connections are kept alive unless keep_alive_interval is off"),
    ("poolpreparedstatements sharepreparedstatements", "no effect: statements are cached unless statement_cache_size is 0"),
    ("usepingmethod", "no effect: validation is a ping unless validation_query is set"),
    ("logabandoned", "no effect: a leak is always logged, with its borrow site"),
    ("asyncinit initexceptionthrow lazy", "no effect: choose Pool::connect or Pool::lazy"),
    ("connectionerrorretryattempts timebetweenconnecterrormillis breakafteracquirefailure notfulltimeoutretrycount maxcreatetaskcount", "no effect: the pool paces its own connects"),
    ("killwhensocketreadtimeout", "no effect: a timeout always stops the statement on the server"),
    ("useunfairlock", "no effect: waiters are always served in order"),
    ("maxidle accesstounderlyingconnectionallowed", "no effect, as in Druid"),
    ("stat.mergesql", "no effect: statements are always merged"),
    ("stat.dbtype wall.dbtype", "no effect: filters take the pool's db_type"),
    ("wall.logviolation", "no effect: violations are always recorded"),
    ("wall.updatewherenonecheck wall.deletewherenonecheck", "not applied: a write with no condition is refused unless filter.wall.allow_unconditional_write is set"),
    ("primary strict", "no effect: the program chooses among its pools"),
    ("hikari tomcat dbcp2 oracleucp", "no effect: it is another pool's"),
];
