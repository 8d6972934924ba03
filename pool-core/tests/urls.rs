//! Connection URLs, through the public API. Nothing here is connected to.

use std::time::Duration;

use pool_core::sql::Dialect;
use pool_core::target::{
    DbType, Host, Secret, ServerRole, Target, TlsMode, UrlError, url_from_env,
};
use pool_postgres::url::ChannelBinding;

/// What the URL's driver makes of it, with its own settings as `Debug` shows them.
fn read(url: &str) -> Result<(Target, String), UrlError> {
    match DbType::from_url(url).map(DbType::dialect) {
        Some(Dialect::MySql) => pool_mysql::url::parse(url).map(|it| (it.0, format!("{:?}", it.1))),
        _ => pool_postgres::url::parse(url).map(|it| (it.0, format!("{:?}", it.1))),
    }
}

fn parse(url: &str) -> Result<Target, UrlError> {
    Ok(read(url)?.0)
}

fn postgres(url: &str) -> pool_postgres::url::Settings {
    pool_postgres::url::parse(url).unwrap().1
}

#[track_caller]
fn ok(url: &str) -> Target {
    parse(url).unwrap_or_else(|error| panic!("{url}: {error}"))
}

fn refused(url: &str, words: &[&str]) -> bool {
    parse(url).is_err_and(|error| words.iter().all(|word| error.to_string().contains(word)))
}

fn password(target: &Target) -> &str {
    target.password.as_ref().map_or("", Secret::expose)
}

fn noted(target: &Target, text: &str) -> bool {
    target.notes.iter().any(|note| note.contains(text))
}

/// Everything that could reach a log.
fn shown(url: &str) -> String {
    match read(url) {
        Ok((target, settings)) => format!("{target} {target:?} {settings}"),
        Err(error) => format!("{error} {error:?}"),
    }
}

/// Whether `url` gives the result that the case file describes in words.
fn gives(url: &str, result: &str) -> bool {
    let is = |name| DbType::from_url(url).map(DbType::name) == Some(name);
    let t = || ok(url);
    let sales = || postgres(url).options().as_deref() == Some("-c search_path=sales");
    match result {
        "password k/3?z" => password(&t()) == "k/3?z",
        "error that suggests percent-encoding and repeats no part of the password" => {
            refused(url, &["percent-encode"])
                && !shown(url).contains("k/")
                && !shown(url).contains("?z")
        }
        "host ::1, port 5433" => t().to_string() == "[::1]:5433/shop",
        "host ::1, port 3307" => t().to_string() == "[::1]:3307/shop",
        "the default Unix socket" => {
            matches!(&t().hosts[..], [Host::Unix(path)] if path.ends_with(".s.PGSQL.5432"))
        }
        "that socket folder" => {
            t().hosts == [Host::Unix("/var/run/postgresql/.s.PGSQL.5432".into())]
        }
        "that socket" => t().hosts == [Host::Unix("/run/mysqld/mysqld.sock".into())],
        "libpq key=value form; password a b" => {
            password(&t()) == "a b" && t().to_string() == "localhost:5433/shop"
        }
        "TLS, chain and name checked against ca.pem" => {
            t().tls.mode == TlsMode::VerifyFull && t().tls.root_cert == Some("ca.pem".into())
        }
        "TLS, no fall-back to plain text" => {
            t().tls.mode == TlsMode::Require
                && postgres(url).channel_binding == ChannelBinding::Require
        }
        "error that lists the modes" => {
            refused(url, &["disable, allow, prefer, require, verify-ca, verify-full"])
        }
        "search_path sales, also after a reset" => sales(),
        "two hosts, the writable one" => {
            t().to_string() == "localhost:5441,localhost:5442/shop"
                && t().role == ServerRole::Writable
        }
        "no named statements, no reliance on session state" => postgres(url).pgbouncer,
        "error that names sslmoed and suggests sslmode" => {
            refused(url, &["`sslmoed`", "`sslmode`"])
        }
        "user app; search_path sales; stringtype reported as having no effect" => {
            t().user.as_deref() == Some("app")
                && sales()
                && noted(&t(), "`stringtype` has no effect")
        }
        "TCP, never a silent move to the Unix socket" => {
            matches!(t().hosts[..], [Host::Tcp { port: 3306, .. }])
        }
        "TLS required" => t().tls.mode == TlsMode::Require,
        "db_type mysql, utf8mb4, no TLS" => {
            is("mysql") && noted(&t(), "UTF-8") && t().tls.mode == TlsMode::Disable
        }
        "TLS with the name checked; connect_timeout 3 s" => {
            t().tls.mode == TlsMode::VerifyFull
                && t().connect_timeout == Some(Duration::from_secs(3))
        }
        "canary appears in no error, log, Debug output or page" => {
            password(&t()) == "canary" && !shown(url).contains("canary")
        }
        "db_type mariadb" => is("mariadb") && parse(url).is_ok(),
        "db_type mysql" => is("mysql") && parse(url).is_ok(),
        "db_type tidb, MySQL protocol" => is("tidb") && pool_mysql::url::parse(url).is_ok(),
        "db_type oceanbase, MySQL protocol" => {
            is("oceanbase") && pool_mysql::url::parse(url).is_ok()
        }
        "db_type oracle; error saying that no linked driver speaks it" => {
            refused(url, &["oracle", "no linked driver speaks it"])
        }
        "error that points to pool-mysql" => pool_postgres::url::parse(url)
            .is_err_and(|error| error.to_string().contains("open it with pool-mysql")),
        _ => panic!("no check is written for: {result}"),
    }
}

fn cases() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("cases/urls.tsv").lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| {
        let (url, result) = line.split_once('\t').unwrap();
        (url.trim_end_matches(" (given to pool-postgres)"), result)
    })
}

#[test]
fn every_case_gives_its_stated_result() {
    for (url, result) in cases() {
        assert!(gives(url, result), "{url}: wanted {result}, got {}", shown(url));
    }
}

#[test]
fn a_pasted_url_gives_the_same_result_as_a_clean_one() {
    for (url, _) in cases() {
        let shouted = url
            .replacen("postgres", "POSTGRES", usize::from(url.starts_with("postgres")))
            .replace("jdbc:mysql", "JDBC:MySQL");
        for pasted in [
            format!("  {url}\r\n"),
            format!("\u{feff}\"{url}\""),
            format!("export DATABASE_URL='{url}'\n"),
            format!("psql \"{url}\""),
            url.replace('&', "&amp;"),
            shouted,
        ] {
            assert_eq!(read(&pasted), read(url), "{pasted}");
        }
    }
}

#[test]
fn unescaped_characters_with_one_reading_stay_in_the_password() {
    for text in ["p@ss", "p#ss", "a:b", "100%", "a+b c", "a&b=c;d", "[é]"] {
        let target = ok(&format!("postgresql+asyncpg://app:{text}@db/shop"));
        assert_eq!((password(&target), &*target.to_string()), (text, "db:5432/shop"));
    }
    let azure = ok("jdbc:postgresql://db:5432/shop?user=me@db&password=p@s#s");
    assert_eq!((azure.user.as_deref(), password(&azure)), (Some("me@db"), "p@s#s"));
}

#[test]
fn bad_urls_are_refused_with_their_cause() {
    for (url, cause) in [
        ("", "empty"),
        ("db:5432/shop", "no known scheme"),
        ("Server=db;Password=x", "no known scheme"),
        ("postgres:/db/shop", "://"),
        ("postgres://db:0/shop", "port"),
        ("postgres://::1/shop", "brackets"),
        ("postgres://a,,b/shop", "empty entry"),
        ("postgres://db/sh\nop", "line break"),
        ("postgres://db/shop#x", "#"),
        ("postgres://app:a%41%zz@db", "%25"),
        ("postgres://app:123/x?user=y@db", "percent-encode"),
        ("postgres://db?sslmode=require&sslmode=disable", "twice"),
        ("postgres://db?sslmode=disable&ssl=true", "disagree"),
        ("postgres://db?sslmode=require&sslrootcert=system", "verify-full"),
        ("postgres://db?sslnegotiation=direct", "sslmode=require"),
        ("postgres://db?sslcert=ca.pem", "sslrootcert"),
        ("postgres://db?gssencmode=require", "`gssencmode`"),
        ("postgres://db?sslcrl=x", "`sslcrl` is not supported"),
        ("postgres://db?connect_timeout=soon", "seconds"),
        ("host=a,b,c port=1,2", "2 ports for 3 hosts"),
        ("host=db password='x", "closing quote"),
        ("user= password=x", "run into"),
        ("jdbc:mysql://db?password=a+b", "%2B"),
        ("mysql+srv://db", "SRV"),
        ("jdbc:oceanbase:oracle://db", "Oracle mode"),
        ("jdbc:sybase:Tds:db", "sybase, and no linked driver speaks it"),
        ("jdbc:log4jdbc:unheard://db", "unheard, and no linked driver speaks it"),
        ("mysql://db?enable_cleartext_plugin=true", "unprotected"),
        ("mysql://db?characterEncoding=GBK", "UTF-8"),
        ("mysql://db?sessionVariables=a b=1", "system variables"),
        ("mysql://db?sessionVariables=@@global.x=1", "system variables"),
        ("mysql://db?sessionVariables=a=x'y", "plain values"),
        (&"x".repeat(70_000), "64 KiB"),
    ] {
        assert!(refused(url, &[cause]), "{url}: {}", shown(url));
    }
}

#[test]
fn each_drivers_tls_switches_give_their_mode() {
    use TlsMode::*;
    for (url, mode) in [
        ("postgres://db", Prefer),
        ("postgres://db?sslmode=require&sslrootcert=ca.pem", VerifyCa),
        ("postgres://db?sslrootcert=system", VerifyFull),
        ("postgres://db?ssl=true", Require),
        ("postgres://db?sslmode=require&sslaccept=strict", VerifyFull),
        ("jdbc:postgresql://db/?ssl=true", VerifyFull),
        (
            "jdbc:postgresql://db/?ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory",
            Require,
        ),
        ("jdbc:mysql://db?useSSL=true", Require),
        ("jdbc:mysql://db?useSSL=true&requireSSL=false", Prefer),
        ("jdbc:mysql://db?verifyServerCertificate=true&useSSL=true", VerifyCa),
        ("jdbc:mysql://db?verifyServerCertificate=false&useSSL=false", Disable),
        ("mysql://db?require_ssl=true", VerifyFull),
        ("mysql://db?require_ssl=true&verify_identity=false", VerifyCa),
        ("mysql://db?ssl-ca=ca.pem", VerifyCa),
        ("mysql://db?ssl-mode=REQUIRED&ssl-ca=ca.pem", Require),
        (r#"mysql://db?ssl={"rejectUnauthorized":true}"#, VerifyFull),
    ] {
        assert_eq!(ok(url).tls.mode, mode, "{url}");
    }
}

#[test]
fn hosts_ports_and_addresses_pair_up() {
    let target = ok("host=a,b hostaddr=127.0.0.1,::1 port=6432");
    assert_eq!(target.to_string(), "a:6432,b:6432");
    assert_eq!(target.role, ServerRole::Writable);
    assert!(matches!(target.hosts[1], Host::Tcp { address: Some(ip), .. } if ip.is_ipv6()));
    assert_eq!(ok("jdbc:postgresql:shop").to_string(), "localhost:5432/shop");
    assert_eq!(
        ok("jdbc:postgresql://a,b/?targetServerType=preferSecondary").role,
        ServerRole::PreferReadOnly
    );
    assert!(ok("jdbc:mysql:loadbalance://a,b/shop").load_balance);
    assert!(noted(&ok("postgres://localhost/shop?host=/cloudsql/a:b:c"), "replaces the host"));
}

#[test]
fn session_settings_are_escaped_for_their_server() {
    let url = r"postgres://db?schema=My%20a\b&options=-c+geqo%3Doff&connection_limit=5";
    let (target, settings) = pool_postgres::url::parse(url).unwrap();
    assert_eq!(settings.options().as_deref(), Some(r#"-c geqo=off -c search_path="My\ a\\b""#));
    assert!(noted(&target, "max_active"));

    let (_, settings) = pool_mysql::url::parse(
        "jdbc:mysql://db?sessionVariables=sql_mode='A,B',wait_timeout=60&time_zone=GMT%2B8",
    )
    .unwrap();
    assert!(settings.found_rows);
    assert_eq!(
        settings.set_statement().unwrap(),
        "SET SESSION sql_mode = 'A,B', SESSION wait_timeout = 60, SESSION time_zone = '+08:00'"
    );
}

#[test]
fn javas_time_zone_reaches_the_session_only_when_forced() {
    let (target, settings) = pool_mysql::url::parse("jdbc:mysql://db?serverTimezone=UTC").unwrap();
    assert!(settings.session_variables.is_empty() && noted(&target, "serverTimezone"));
    let (_, settings) = pool_mysql::url::parse(
        "jdbc:mysql://db?serverTimezone=UTC&forceConnectionTimeZoneToSession=true",
    )
    .unwrap();
    assert_eq!(settings.session_variables, [("time_zone".into(), "+00:00".into())]);
}

#[test]
fn timeouts_are_read_in_their_own_drivers_unit() {
    for url in [
        "mysql://db?connect_timeout=3",
        "mysql://db?connectTimeout=3000",
        "mysql://db?timeout=3s",
        "jdbc:postgresql://db/?connectTimeout=3&loginTimeout=9",
    ] {
        assert_eq!(ok(url).connect_timeout, Some(Duration::from_secs(3)), "{url}");
    }
}

#[test]
fn db_types_come_from_prefixes_and_names() {
    for (url, name) in [
        ("jdbc:polardbx://db", "polardbx"),
        ("jdbc:polardb2://db", "polardb2"),
        ("jdbc:polardb1://db", "polardb"),
        ("jdbc:goldendb://db", "mysql"),
        ("dbname = shop", "postgresql"),
    ] {
        assert_eq!(DbType::from_url(url), Some(name.parse().unwrap()), "{url}");
    }
    assert_eq!(DbType::from_url("jdbc:mysqlish://db"), None);
    assert_eq!("Redshift".parse::<DbType>().unwrap().dialect(), Dialect::Postgres);
    assert!("mariabd".parse::<DbType>().unwrap_err().to_string().contains("`mariadb`"));
    let db_type: DbType = serde_json::from_str(r#""postgres""#).unwrap();
    assert_eq!(serde_json::to_string(&db_type).unwrap(), r#""postgresql""#);
}

#[test]
fn a_secret_of_the_wrong_type_is_not_repeated() {
    assert_eq!(serde_json::from_str::<Secret>(r#""x""#).unwrap().expose(), "x");
    assert!(!serde_json::from_str::<Secret>("987654").unwrap_err().to_string().contains("987654"));
}

#[test]
fn pg_variables_fill_only_what_the_url_leaves_out() {
    let from = |database_url: &str| {
        let variables = [
            ("DATABASE_URL", database_url),
            ("PGHOST", "env"),
            ("PGPORT", "6000"),
            ("PGPASSWORD", "a'\\ &+@%\r\n"),
            ("PGSSLMODE", "disable"),
        ];
        url_from_env(|name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        })
        .unwrap()
    };
    for (url, place) in [
        ("", "env:6000"),
        ("'postgres://db/shop'\n", "db:6000/shop"),
        ("port=1 dbname=shop", "env:1/shop"),
        ("jdbc:postgresql:shop", "env:6000/shop"),
    ] {
        let target = ok(&from(url));
        assert_eq!((&*target.to_string(), password(&target)), (place, "a'\\ &+@%"));
    }
    for complete in ["postgres://app:pw@db:1/shop?ssl=true", "mysql://db/shop"] {
        assert_eq!(from(complete), complete);
    }
    assert!(url_from_env(|_| None).unwrap_err().to_string().contains("DATABASE_URL"));
}

fn with_variables(url: &str, variables: &[(&str, &str)]) -> Result<String, String> {
    let all = [&[("DATABASE_URL", url)], variables].concat();
    let get = |name: &str| all.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    url_from_env(get).map_err(|error| error.to_string())
}

#[test]
fn variables_that_ask_for_security_are_honoured_or_refused_by_name() {
    let required = ("PGREQUIRESSL", "1");
    for (url, variables, mode) in [
        ("postgres://db/shop", &[required][..], TlsMode::Require),
        ("host=db", &[required, ("PGSSLMODE", "verify-ca")], TlsMode::VerifyCa),
        ("host=db", &[required, ("PGSSLROOTCERT", "ca.pem")], TlsMode::VerifyCa),
        ("host=db", &[("PGREQUIRESSL", "0"), ("PGSSLMODE", "require")], TlsMode::Require),
        ("postgres://db?sslmode=", &[("PGSSLMODE", "require")], TlsMode::Require),
        ("host=db", &[("PGSSLMINPROTOCOLVERSION", "TLSv1.2")], TlsMode::Prefer),
    ] {
        assert_eq!(ok(&with_variables(url, variables).unwrap()).tls.mode, mode, "{variables:?}");
    }
    for variable in [
        required,
        ("PGREQUIRESSL", "perhaps"),
        ("PGSERVICE", "shop"),
        ("PGGSSENCMODE", "require"),
        ("PGREQUIREAUTH", "scram-sha-256"),
        ("PGREQUIREPEER", "postgres"),
        ("PGSSLCRL", "revoked.pem"),
        ("PGSSLCRLDIR", "revoked"),
        ("PGSSLCERTMODE", "require"),
        ("PGSSLSNI", "0"),
        ("PGSSLMINPROTOCOLVERSION", "TLSv1.3"),
        ("PGMINPROTOCOLVERSION", "3.2"),
    ] {
        let error = with_variables("postgres://db?sslmode=prefer", &[variable]).unwrap_err();
        assert!(error.starts_with(&format!("{} ", variable.0)), "{error}");
    }
}

#[test]
fn neons_pooled_hosts_count_as_pgbouncer() {
    for (rest, expected) in [
        ("ep-a-1-pooler.eu-central-1.aws.neon.tech/db", true),
        ("ep-a-1-pooler.eu-central-1.aws.neon.tech/db?pgbouncer=false", false),
        ("ep-a-1.eu-central-1.aws.neon.tech/db", false),
        ("my-pooler.example.com/db", false),
    ] {
        assert_eq!(postgres(&format!("postgres://{rest}")).pgbouncer, expected, "{rest}");
    }
}

fn jumble(rng: &mut fastrand::Rng, pieces: &[&str]) -> String {
    (0..rng.usize(1..8)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

#[test]
fn no_part_of_an_unescaped_password_is_ever_shown() {
    let pieces = [
        "zqx", "zqx", "zqx=zqx", "7919", "/", "?", "@", "#", ":", "&", "=", ",", ";", " ", "'",
        "%", "[", "]", "\\", "://",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let text = jumble(&mut rng, &pieces);
        for url in [
            format!("postgres://app:{text}@db/shop?sslmode=require"),
            format!("postgres://app:{text}?user=zqx@db"),
            format!("jdbc:mysql://app:{text}@db:3306"),
            format!("postgres:app:{text}@db"),
            format!("app:{text}@tcp(db)/shop"),
            format!("jdbc:mysql://db/shop?user=app&password={text}&useSSL=false"),
            format!("mysql://db/shop?user=app;password={text}"),
            format!("jdbc:mysql://db/shop&password={text}"),
            format!("host=db password={text} dbname=shop"),
            format!("host=db password='{text}'"),
        ] {
            let shown = shown(&url);
            assert!(!shown.contains("zqx") && !shown.contains("7919"), "{url}: {shown}");
        }
    }
}

#[test]
fn a_mangled_url_gives_an_error_or_a_host_and_never_a_panic() {
    let pieces = [
        "é",
        "€",
        "%",
        "%00",
        "%ff",
        "/",
        "?",
        "@",
        ":",
        "&",
        "=",
        ",",
        "'",
        "\\",
        "[",
        "]",
        " ",
        "+",
        "9999999999",
        "&time_zone=+",
        "&sessionVariables=",
        "&timeout=",
    ];
    let urls: Vec<_> = cases().map(|(url, _)| url).collect();
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..20_000 {
        let mut url = urls[rng.usize(..urls.len())].to_owned();
        let start = rng.usize(..=url.len());
        url.replace_range(start..rng.usize(start..=url.len()), &jumble(&mut rng, &pieces));
        assert!(parse(&url).map_or(true, |target| !target.hosts.is_empty()), "{url}");
    }
}
