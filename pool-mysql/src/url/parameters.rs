//! Parameters of the mysql client, mysql_async, Connector/J, Go's driver, Prisma and hosted MySQL.

use pool_core::target::parser::Effect::{Apply, Ignore, Refuse, Tolerate, Translate};
use pool_core::target::parser::value::{
    FALSE, TRUE, boolean, check, connect_timeout, millis, number, one_of, only, seconds, set,
    switch,
};
use pool_core::target::parser::{
    JAVA_ONLY, Outcome, Row, TLS_VERSIONS, USE_PEM, is_name, strip_prefix,
};
use pool_core::target::{TlsMode, UrlError};

use super::{Draft, MARIADB, Settings};

const VARIABLE: &str = "a session variable";

#[rustfmt::skip]
pub(super) const TABLE: &[Row<Settings>] = &[
    ("socket unix_socket socketPath localSocket", Apply(socket)),
    ("connectTimeout", Translate("connect_timeout, from milliseconds", |d, v| connect_timeout(d, millis(v)?))),
    ("timeout", Translate("connect_timeout", |d, v| connect_timeout(d, seconds(v)?))),
    ("tcp_keepalive", Apply(|d, v| set(&mut d.target.tcp.keepalive_idle, millis(v)?))),
    ("client_found_rows", Apply(|d, v| set(&mut d.own.found_rows, boolean(v)?))),
    ("useAffectedRows", Translate("the opposite of client_found_rows", |d, v| set(&mut d.own.found_rows, !boolean(v)?))),
    ("max_allowed_packet", Apply(|d, v| set(&mut d.own.max_allowed_packet, Some(number(v)? as usize).filter(|&n| n > 0)))),
    ("compression compress useCompression", Apply(compression)),
    ("enable_cleartext_plugin allowCleartextPasswords", Apply(|d, v| set(&mut d.own.cleartext_plugin, boolean(v)?))),
    ("collation connectionCollation", Apply(collation)),

    ("sessionVariables", Apply(variables)),
    ("time_zone", Translate(VARIABLE, time_zone)),
    ("sql_mode", Translate(VARIABLE, |d, v| variable(d, "sql_mode", v))),
    ("wait_timeout", Translate(VARIABLE, |d, v| variable(d, "wait_timeout", &number(v)?.to_string()))),
    ("serverTimezone connectionTimeZone", Apply(|d, v| set(&mut d.own.java_time_zone, v.to_owned()))),
    ("forceConnectionTimeZoneToSession", Apply(|d, v| set(&mut d.own.force_java_time_zone, boolean(v)?))),

    ("useSSL", Apply(|d, v| {
        // MariaDB's Java driver checks the certificate by default; MySQL's does not.
        let on = if d.target.db_type == MARIADB { TlsMode::VerifyFull } else { TlsMode::Require };
        switch(d, if boolean(v)? { on } else { TlsMode::Disable })
    })),
    ("requireSSL", Apply(|d, v| require(d, v, TlsMode::Require))),
    ("require_ssl", Apply(|d, v| require(d, v, TlsMode::VerifyFull))),
    ("ssl tls", Apply(|d, v| switch(d, one_of(&v.replace(' ', ""), &[
        (TRUE, TlsMode::VerifyFull),
        (FALSE, TlsMode::Disable),
        ("preferred", TlsMode::Prefer),
        (r#"skip-verify {"rejectUnauthorized":false}"#, TlsMode::Require),
        (r#"{"rejectUnauthorized":true}"#, TlsMode::VerifyFull),
    ])?))),
    ("verifyServerCertificate verify_ca ssl_verify_cert", Apply(|d, v| check(d, TlsMode::VerifyCa, boolean(v)?))),
    ("verify_identity ssl_verify_identity", Apply(|d, v| check(d, TlsMode::VerifyFull, boolean(v)?))),
    ("trustServerCertificate", Apply(|d, v| check(d, TlsMode::VerifyCa, !boolean(v)?))),
    ("disableSslHostnameVerification", Apply(|d, v| check(d, TlsMode::VerifyFull, !boolean(v)?))),
    ("enabledTLSProtocols tlsVersions tls-version enabledSslProtocolSuites", Tolerate(TLS_VERSIONS, |v| {
        if v.contains("1.2") { Ok(()) } else { Err("must include TLSv1.2".to_owned()) }
    })),
    ("built_in_roots", Ignore("the system's roots are trusted unless ssl-ca gives a file")),
    ("trustCertificateKeyStoreUrl trustCertificateKeyStorePassword trustCertificateKeyStoreType trustStore \
      trustStorePassword clientCertificateKeyStoreUrl clientCertificateKeyStorePassword \
      clientCertificateKeyStoreType keyStore keyStorePassword ssl-capath", Refuse(USE_PEM)),
    ("serverRSAPublicKeyFile", Refuse("use TLS to protect the login")),

    ("createDatabaseIfNotExist", Tolerate("the pool creates no database", |v| only(v, FALSE))),
    ("autocommit", Tolerate("pooled sessions are in autocommit mode", |v| only(v, TRUE))),
    ("init_command initSql", Refuse("set the pool's init_sql")),
    ("prefer_socket", Ignore("a Unix socket is used only if `socket` names it")),
    ("reset_connection", Ignore("set the pool's session_reset")),
    ("allowPublicKeyRetrieval", Ignore("without TLS the driver always asks for the server's public key")),
    ("secure_auth allowNativePasswords", Ignore("the driver chooses among the current login methods")),
    ("allowMultiQueries multiStatements", Ignore("a text query may always hold several statements, unless the wall filter forbids it")),
    ("allowLoadLocalInfile allowLocalInfile allowUrlInLocalInfile local_infile", Ignore("local files are never sent")),
    ("zeroDateTimeBehavior", Ignore("zero dates arrive as they are stored, not as NULL")),
    ("tinyInt1isBit transformedBitIsBoolean yearIsDateType parseTime loc", Ignore("the Rust type that you ask for decides how a value is read")),
    ("useUnicode characterSetResults", Ignore("text always travels as full UTF-8")),
    ("useServerPrepStmts interpolateParams", Ignore("parameters are always bound by the server")),
    ("nullCatalogMeansCurrent nullDatabaseMeansCurrent nullNamePatternMatchesAll rewriteBatchedStatements \
      useLegacyDatetimeCode useJDBCCompliantTimezoneShift useTimezone preserveInstants noDatetimeStringSync \
      sendFractionalSeconds useLocalSessionState useLocalTransactionState cacheResultSetMetadata \
      cacheServerConfiguration cacheCallableStmts elideSetAutoCommits maintainTimeStats useCursorFetch \
      defaultFetchSize useInformationSchema useOldAliasMetadataBehavior jdbcCompliantTruncation failOverReadOnly \
      autoDeserialize queryInterceptors statementInterceptors profileSQL logger logSlowQueries useConfigs \
      databaseTerm pinGlobalTxToPhysicalConnection permitMysqlScheme useBulkStmts remarks remarksReporting \
      connectionAttributes noAccessToProcedureBodies netTimeoutForStreamingResults interactiveClient \
      tcpRcvBuf tcpSndBuf", Ignore(JAVA_ONLY)),
];

fn socket(draft: &mut Draft, path: &str) -> Outcome {
    if !path.starts_with('/') {
        return Err("must be an absolute path".to_owned());
    }
    draft.set_hosts(vec![path.to_owned()])
}

fn require(draft: &mut Draft, value: &str, mode: TlsMode) -> Outcome {
    if boolean(value)? { switch(draft, mode) } else { set(&mut draft.tls.optional, true) }
}

fn compression(draft: &mut Draft, value: &str) -> Outcome {
    let level = match number(value) {
        Ok(level @ 0..=9) => level,
        _ => one_of(value, &[(TRUE, 6), (FALSE, 0), ("fast", 1), ("best", 9)])?,
    };
    set(&mut draft.own.compression, (level > 0).then_some(level))
}

fn is_identifier(text: &str) -> bool {
    is_name(text) && !text.contains('-')
}

fn collation(draft: &mut Draft, value: &str) -> Outcome {
    let name = value.to_ascii_lowercase();
    if !name.starts_with("utf8mb4_") || !is_identifier(&name) || name.contains('.') {
        return Err("must be a utf8mb4 collation, such as utf8mb4_general_ci".to_owned());
    }
    set(&mut draft.own.collation, name)
}

/// Connector/J's `a=1,b='x,y'`.
fn variables(draft: &mut Draft, list: &str) -> Outcome {
    let mut quoted = false;
    let is_separator = |c| {
        quoted ^= matches!(c, '\'' | '"');
        !quoted && matches!(c, ',' | ';')
    };
    for assignment in list.split(is_separator).filter(|item| !item.trim().is_empty()) {
        let (name, value) = assignment
            .split_once('=')
            .ok_or("must be a list of name=value, with quotes around a value that has commas")?;
        let name = name.trim();
        let name =
            ["@@session.", "@@"].iter().find_map(|scope| strip_prefix(name, scope)).unwrap_or(name);
        variable(draft, name, value)?;
    }
    Ok(())
}

fn variable(draft: &mut Draft, name: &str, value: &str) -> Outcome {
    let name = name.to_ascii_lowercase();
    let has_scope =
        ["global.", "persist.", "persist_only."].iter().any(|scope| name.starts_with(scope));
    if !is_identifier(&name) || has_scope {
        return Err("may name only system variables of the session".to_owned());
    }
    // How a backslash is read depends on sql_mode, so no escaping is right for every server.
    let value = unquote(value);
    if value.contains(['\'', '"', '\\', '(', '@']) {
        return Err(
            "may hold only plain values; put an expression in the pool's init_sql".to_owned()
        );
    }
    draft.own.session_variables.push((name, value.to_owned()));
    Ok(())
}

fn unquote(value: &str) -> &str {
    let value = value.trim();
    ['\'', '"']
        .into_iter()
        .find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote))
        .unwrap_or(value)
}

/// Writes UTC and `GMT+8` as offsets, which work on a server without time zone tables.
fn time_zone(draft: &mut Draft, zone: &str) -> Outcome {
    let zone = unquote(zone);
    let offset =
        ["GMT", "UTC", "Z"].iter().find_map(|base| strip_prefix(zone, base)).unwrap_or(zone);
    let zone = match offset.split_at_checked(1) {
        _ if offset.is_empty() => "+00:00".to_owned(),
        Some((sign @ ("+" | "-"), time)) => {
            let compact = time.split_at_checked(2).filter(|_| time.len() == 4);
            let (hours, minutes) = time.split_once(':').or(compact).unwrap_or((time, "00"));
            format!("{sign}{hours:0>2}:{minutes}")
        }
        _ if zone.eq_ignore_ascii_case("local") => {
            return Err("must name a zone or an offset, such as UTC or +08:00".to_owned());
        }
        _ => zone.to_owned(),
    };
    variable(draft, "time_zone", &zone)
}

/// Connector/J only converts values with its zone, unless told to force it on the session.
pub(super) fn settle_java_time_zone(draft: &mut Draft) -> Result<(), UrlError> {
    let zone = draft.own.java_time_zone.take().filter(|zone| !zone.eq_ignore_ascii_case("server"));
    let note = match (zone, draft.own.force_java_time_zone) {
        (Some(zone), true) => {
            time_zone(draft, &zone).map_err(|problem| {
                UrlError::new(format!("URL parameter `connectionTimeZone` {problem}"))
            })?;
            "`serverTimezone` (`connectionTimeZone`) is translated to the session variable time_zone"
        }
        (Some(_), false) => {
            "`serverTimezone` (`connectionTimeZone`) has no effect: dates and times arrive unconverted, in the session's zone, which `time_zone` sets"
        }
        (None, true) => {
            "`forceConnectionTimeZoneToSession` has no effect: no connectionTimeZone names a zone"
        }
        (None, false) => return Ok(()),
    };
    draft.target.notes.push(note.to_owned());
    Ok(())
}
