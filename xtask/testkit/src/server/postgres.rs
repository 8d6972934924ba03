//! How to set up and run PostgreSQL.

use std::ffi::OsString;
use std::process::Stdio;

use anyhow::Result;

use super::sandbox::Sandbox;
use super::{ADMIN, Endpoint, option};
use crate::programs::Program;

const SETTINGS: &[&str] = &[
    "listen_addresses=127.0.0.1",
    "max_connections=1200",
    "max_prepared_transactions=16",
    "password_encryption=scram-sha-256",
    "shared_buffers=32MB",
    // Keeps these segments in the data folder, which is removed.
    "dynamic_shared_memory_type=mmap",
    // A commit is still written to the kernel, so it survives the death of the server.
    "fsync=off",
    "full_page_writes=off",
    "max_wal_size=128MB",
    "timezone=UTC",
];

/// Fills the data folder, and returns the server's command line.
pub(super) fn prepare(
    program: &Program,
    sandbox: &mut Sandbox,
    endpoint: &Endpoint,
) -> Result<Vec<OsString>> {
    let password = sandbox.write("password", endpoint.admin_password.as_bytes())?;
    let initdb = [
        program.path.with_file_name("initdb").into(),
        option("pgdata", endpoint.data_dir()),
        option("username", ADMIN),
        option("pwfile", password),
        option("encoding", "UTF8"),
        option("locale", "C"),
        "--no-sync".into(),
    ];
    sandbox.run(&initdb, Stdio::null())?;

    // The folder guards the socket, and SCRAM is slow in an unoptimised client.
    let access = format!(
        "local all {ADMIN} trust\n\
         local all all scram-sha-256\n\
         host all all 127.0.0.1/32 scram-sha-256\n"
    );
    sandbox.write("data/pg_hba.conf", access.as_bytes())?;

    let mut command_line = vec![
        program.path.clone().into(),
        "-D".into(),
        endpoint.data_dir().into(),
        option("port", endpoint.port.to_string()),
        option("unix_socket_directories", &endpoint.dir),
    ];
    command_line.extend(SETTINGS.iter().map(|setting| format!("--{setting}").into()));
    if has_statement_statistics(program) {
        command_line.push(option("shared_preload_libraries", "pg_stat_statements"));
    }
    Ok(command_line)
}

fn has_statement_statistics(program: &Program) -> bool {
    let files = ["lib", "lib/postgresql", "lib64/pgsql"].into_iter().flat_map(|folder| {
        ["so", "dylib"].map(|extension| format!("{folder}/pg_stat_statements.{extension}"))
    });
    program.installed_file(files).is_some()
}
