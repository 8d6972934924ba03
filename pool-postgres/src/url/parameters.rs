//! Parameters of libpq, pgjdbc, Prisma and hosted PostgreSQL.

use pool_core::target::TlsMode;
use pool_core::target::parser::Effect::{Apply, Ignore, Refuse, Tolerate, Translate};
use pool_core::target::parser::value::{
    FALSE, TRUE, boolean, check, connect_timeout, list, one_of, only, seconds, set, switch,
};
use pool_core::target::parser::{Form, JAVA_ONLY, Outcome, Row, TLS_VERSIONS};

use super::{ChannelBinding, Draft, Settings};

const START_UP: &str = "a start-up option";

const BINDINGS: &[(&str, ChannelBinding)] = &[
    ("disable", ChannelBinding::Disable),
    ("prefer", ChannelBinding::Prefer),
    ("require", ChannelBinding::Require),
];

#[rustfmt::skip]
pub(super) const TABLE: &[Row<Settings>] = &[
    ("hostaddr", Apply(|d, v| set(d.addresses(), list(v)))),
    ("application_name", Apply(|d, v| set(&mut d.own.application_name, v.to_owned()))),
    ("fallback_application_name", Apply(|d, v| {
        d.own.application_name.get_or_insert_with(|| v.to_owned());
        Ok(())
    })),
    ("pgbouncer", Apply(|d, v| {
        d.own.pgbouncer = boolean(v)?;
        set(&mut d.own.session_mode, !d.own.pgbouncer)
    })),
    ("loginTimeout", Translate("connect_timeout", |d, v| connect_timeout(d, seconds(v)?))),

    ("options", Apply(raw_options)),
    ("currentSchema search_path", Translate("the start-up option search_path", |d, v| option(d, "search_path", v))),
    ("schema", Translate("the start-up option search_path", |d, v| option(d, "search_path", &quote_identifier(v)))),
    ("timezone", Translate(START_UP, |d, v| option(d, "TimeZone", v))),
    ("statement_timeout", Translate(START_UP, |d, v| option(d, "statement_timeout", v))),
    ("lock_timeout", Translate(START_UP, |d, v| option(d, "lock_timeout", v))),
    ("idle_in_transaction_session_timeout", Translate(START_UP, |d, v| option(d, "idle_in_transaction_session_timeout", v))),
    ("default_transaction_read_only", Translate(START_UP, |d, v| read_only(d, boolean(v)?))),
    ("readOnly", Apply(java_read_only)),

    ("ssl", Apply(|d, v| {
        // pgjdbc checks the certificate for ssl=true; libpq does not.
        let on = if d.form == Form::Jdbc { TlsMode::VerifyFull } else { TlsMode::Require };
        switch(d, one_of(v, &[(TRUE, on), (FALSE, TlsMode::Disable), ("require", TlsMode::Require), ("verify-full", TlsMode::VerifyFull)])?)
    })),
    ("requiressl", Apply(|d, v| switch(d, if boolean(v)? { TlsMode::Require } else { TlsMode::Prefer }))),
    ("sslfactory", Translate("this pool's own certificate check", |d, v| {
        let factories = [
            ("org.postgresql.ssl.NonValidatingFactory", false),
            ("org.postgresql.ssl.DefaultJavaSSLFactory org.postgresql.ssl.LibPQFactory", true),
        ];
        if one_of(v, &factories)? { Ok(()) } else { check(d, TlsMode::VerifyCa, false) }
    })),
    ("channel_binding", Apply(|d, v| set(&mut d.own.channel_binding, one_of(v, BINDINGS)?))),
    ("sslnegotiation", Apply(|d, v| set(&mut d.own.direct_negotiation, one_of(v, &[("postgres", false), ("direct", true)])?))),
    ("sslsni", Tolerate("the host name is always sent", |v| only(v, TRUE))),
    ("sslcertmode", Tolerate("a client certificate is sent if sslcert gives one", |v| only(v, "allow"))),
    ("ssl_min_protocol_version", Tolerate(TLS_VERSIONS, |v| only(v, "TLSv1.2 TLSv1.1 TLSv1"))),
    ("ssl_max_protocol_version", Tolerate(TLS_VERSIONS, |v| only(v, "TLSv1.3"))),
    ("sslcompression", Ignore("TLS is never compressed")),
    ("gssencmode", Tolerate("GSSAPI is not available", |v| only(v, "disable prefer allow"))),
    ("krbsrvname gsslib gssdelegation kerberosServerName jaasApplicationName jaasLogin", Ignore("GSSAPI is not available")),
    ("require_auth requirepeer sslhostnameverifier", Refuse("that check cannot be made; use sslmode=verify-full or channel_binding=require")),
    ("min_protocol_version", Tolerate("connections use protocol 3.0", |v| only(v, "3.0"))),
    ("service", Refuse("service files (PGSERVICEFILE, ~/.pg_service.conf) are not read; put the settings in the URL")),
    ("passfile", Ignore("libpq's password file is not read; set the pool's password")),

    ("prepareThreshold preferQueryMode default_query_exec_mode", Ignore("set the pool's statement_cache_size, or pgbouncer=true behind PgBouncer")),
    ("stringtype", Ignore("parameters have the types that the server infers")),
    ("supa workaround uselibpqcompat", Ignore("it concerns only other clients")),
    ("reWriteBatchedInserts defaultRowFetchSize adaptiveFetch assumeMinServerVersion autosave cleanupSavepoints \
      binaryTransfer binaryTransferEnable binaryTransferDisable loggerLevel loggerFile logLevel logUnclosedConnections \
      logServerErrorDetail allowEncodingChanges disableColumnSanitiser escapeSyntaxCallMode hostRecheckSeconds \
      cancelSignalTimeout sendBufferSize receiveBufferSize readOnlyMode unknownLength protocolVersion \
      databaseMetadataCacheFields databaseMetadataCacheFieldsMiB useUnicode serverTimezone", Ignore(JAVA_ONLY)),
];

/// To pgjdbc `false` is only the default, and lifts nothing that the database or the role has set.
fn java_read_only(draft: &mut Draft, value: &str) -> Outcome {
    let note = if boolean(value)? {
        read_only(draft, true)?;
        "`readOnly` is translated to the start-up option default_transaction_read_only"
    } else {
        "`readOnly` has no effect: with false, the server's default_transaction_read_only holds"
    };
    draft.target.notes.push(note.to_owned());
    Ok(())
}

fn read_only(draft: &mut Draft, is_on: bool) -> Outcome {
    let (value, opposite) = if is_on { ("on", "off") } else { ("off", "on") };
    if draft.own.options.contains(&format!("-c default_transaction_read_only={opposite}")) {
        return Err("conflicts with another that says whether sessions are read-only".to_owned());
    }
    option(draft, "default_transaction_read_only", value)
}

/// The user's own options go first, so that a parameter made for one setting wins over them.
fn raw_options(draft: &mut Draft, value: &str) -> Outcome {
    if value.bytes().rev().take_while(|&b| b == b'\\').count() % 2 == 1 {
        return Err("ends in a lone backslash".to_owned());
    }
    draft.own.options.insert(0, value.to_owned());
    Ok(())
}

/// The server splits its options at spaces, unless a backslash escapes them.
fn option(draft: &mut Draft, name: &str, value: &str) -> Outcome {
    let value = value.replace('\\', r"\\").replace(' ', r"\ ");
    draft.own.options.push(format!("-c {name}={value}"));
    Ok(())
}

/// Prisma's `schema` is one exact name, where `currentSchema` is a list in SQL's syntax.
fn quote_identifier(name: &str) -> String {
    if name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}
