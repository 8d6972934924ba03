//! How to set up and run MySQL and MariaDB.

use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::sandbox::Sandbox;
use super::{ADMIN, Endpoint, option};
use crate::Flavor;
use crate::programs::{Program, is_root, lock_servers_dir, servers_dir};

const SETTINGS: &[&str] = &[
    "bind-address=127.0.0.1",
    "skip-name-resolve",
    "max-connections=1200",
    "character-set-server=utf8mb4",
    "skip-log-bin",
    "key-buffer-size=1M",
    "table-open-cache=800",
    "innodb-buffer-pool-size=32M",
    "innodb-log-buffer-size=4M",
    "innodb-doublewrite=0",
    // A commit is still written to the kernel, so it survives the death of the server.
    "innodb-flush-log-at-trx-commit=2",
    "loose-innodb-flush-method=nosync",
    // Many servers at once would use up the kernel's asynchronous I/O contexts.
    "innodb-use-native-aio=0",
    "performance-schema=ON",
    "performance-schema-instrument=transaction=ON",
    "performance-schema-consumer-events-statements-current=ON",
    "performance-schema-consumer-events-transactions-current=ON",
    "performance-schema-consumer-statements-digest=ON",
    "performance-schema-events-statements-history-long-size=100",
];

const MYSQL_SETTINGS: &[&str] = &[
    "loose-mysqlx=OFF",
    "collation-server=utf8mb4_0900_ai_ci",
    "loose-innodb-redo-log-capacity=32M",
    // A summary of every error code for each account, which costs megabytes per test.
    "performance-schema-error-size=0",
];

const MARIADB_SETTINGS: &[&str] =
    &["debug-no-sync", "innodb-log-file-size=16M", "aria-pagecache-buffer-size=8M"];

/// Fills the data folder, and returns the server's command line.
pub(super) fn prepare(
    program: &Program,
    sandbox: &mut Sandbox,
    endpoint: &Endpoint,
) -> Result<Vec<OsString>> {
    let mut command_line = vec![
        program.path.clone().into(),
        "--no-defaults".into(),
        option("datadir", endpoint.data_dir()),
        option("tmpdir", &endpoint.dir),
        option("secure-file-priv", &endpoint.dir),
        option("pid-file", endpoint.dir.join("pid")),
        option("socket", endpoint.socket_path()),
        option("port", endpoint.port.to_string()),
    ];
    command_line.extend(settings(program.flavor).map(|setting| format!("--{setting}").into()));
    if is_root() {
        command_line.push(option("user", "root"));
    }
    fill_data_dir(program, sandbox, &endpoint.data_dir(), &command_line)?;

    // This runs before the server takes connections, so the accounts with no password never work.
    let accounts = format!(
        "CREATE USER IF NOT EXISTS {ADMIN} IDENTIFIED BY '{}';\n\
         GRANT ALL ON *.* TO {ADMIN} WITH GRANT OPTION;\n\
         DROP USER IF EXISTS root@localhost, root@'127.0.0.1', root@'::1';\n",
        endpoint.admin_password
    );
    let accounts = sandbox.write("accounts.sql", accounts.as_bytes())?;
    command_line.push(option("init-file", accounts));
    // Clients prefer TLS, which would hide their bytes from the proxy and weigh on the benchmarks.
    command_line.push(match program.flavor {
        Flavor::MariaDb => option("ssl", "off"),
        _ => option("tls-version", ""),
    });
    Ok(command_line)
}

fn settings(flavor: Flavor) -> impl Iterator<Item = &'static &'static str> {
    SETTINGS.iter().chain(match flavor {
        Flavor::MariaDb => MARIADB_SETTINGS,
        _ => MYSQL_SETTINGS,
    })
}

/// Initialising takes seconds, so the first result is kept and later servers copy it.
fn fill_data_dir(
    program: &Program,
    sandbox: &mut Sandbox,
    data_dir: &Path,
    command_line: &[OsString],
) -> Result<()> {
    let mut key = DefaultHasher::new();
    program.version.hash(&mut key);
    settings(program.flavor).for_each(|setting| setting.hash(&mut key));
    let name = format!("{}-data", program.flavor);
    let template = servers_dir().join(format!("{name}-{:016x}", key.finish()));

    let lock = lock_servers_dir(&name)?;
    if template.exists() {
        drop(lock);
        return copy_folder(&template, data_dir);
    }
    initialise(program, sandbox, data_dir, command_line)?;
    // Renamed when whole, so that an interrupted copy is never used.
    let partial = template.with_extension("partial");
    fs::remove_dir_all(&partial).ok();
    copy_folder(data_dir, &partial)?;
    Ok(fs::rename(partial, template)?)
}

fn initialise(
    program: &Program,
    sandbox: &mut Sandbox,
    data_dir: &Path,
    command_line: &[OsString],
) -> Result<()> {
    let with = |flag: &str| [command_line, &[flag.into()]].concat();
    fs::create_dir(data_dir)?;
    if program.flavor == Flavor::MySql {
        sandbox.run(&with("--initialize-insecure"), Stdio::null())?;
        // It holds the server's UUID, which copies must not share.
        return Ok(fs::remove_file(data_dir.join("auto.cnf"))?);
    }
    // mariadb-install-db needs a program that Debian's mariadb-server-core lacks.
    let mut sql = b"CREATE DATABASE mysql;\nUSE mysql;\n".to_vec();
    for part in ["system_tables", "performance_tables", "system_tables_data"] {
        let files = ["mariadb/mariadb", "mariadb/mysql", "mysql/mariadb", "mysql/mysql"]
            .map(|start| format!("share/{start}_{part}.sql"));
        let file = program
            .installed_file(files)
            .with_context(|| format!("this MariaDB has no mysql_{part}.sql under share/"))?;
        sql.extend(fs::read(file)?);
    }
    let script = File::open(sandbox.write("bootstrap.sql", &sql)?)?;
    sandbox.run(&with("--bootstrap"), script.into())
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    let status = Command::new("cp").arg("-R").args([from, to]).status()?;
    ensure!(status.success(), "cannot copy {}", from.display());
    Ok(())
}
