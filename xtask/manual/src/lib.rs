//! Each Rust block of the manual is a doc test here. `examples/filter` has writing-a-filter.md.

macro_rules! pages {
    ($($name:ident: $file:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../../docs/", $file))]
        mod $name {}
    )*};
}

pages! {
    connecting: "connecting.md",
    console: "console.md",
    faults: "faults.md",
    filters: "filters.md",
    from_deadpool: "from-deadpool.md",
    from_druid: "from-druid.md",
    from_mysql_async: "from-mysql-async.md",
    libraries: "libraries.md",
    pgbouncer: "pgbouncer.md",
    pipelined: "pipelined.md",
    readme: "../README.md",
    settings: "settings.md",
    testing: "testing.md",
    tls: "tls.md",
    urls: "urls.md",
    wall: "wall.md",
    writing_a_driver: "writing-a-driver.md",
}
