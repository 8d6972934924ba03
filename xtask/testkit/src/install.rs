//! Installs the servers that are missing.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow};

use crate::Flavor;
use crate::programs::{Program, is_root, lock_servers_dir, on_path, private_prefix};

/// Installs the server unless it is there, saying so on standard error. Blocks.
///
/// # Errors
///
/// If the server cannot be had. The message gives the command that would install it.
pub fn ensure_installed(flavor: Flavor) -> Result<()> {
    let (is_there, scripts) =
        (|| Program::find(flavor).is_some(), install_scripts(flavor, "sudo -n"));
    let installed = install_unless(&flavor.to_string(), is_there, &scripts)?;
    installed.then_some(()).ok_or_else(|| not_installed(flavor))
}

/// Tries each shell command until the program is there. False if none has helped.
pub(crate) fn install_unless(
    name: &str,
    is_there: impl Fn() -> bool,
    scripts: &[String],
) -> Result<bool> {
    let _lock = lock_servers_dir("install")?;
    if is_there() {
        return Ok(true);
    }
    for script in scripts {
        eprintln!("{name} is not installed; installing it with: {script}");
        let status = Command::new("sh")
            .args(["-c", script])
            .stdin(Stdio::null())
            .stdout(std::io::stderr())
            .status()?;
        if status.success() && is_there() {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(crate) fn not_installed(flavor: Flavor) -> anyhow::Error {
    // Debian packages no MySQL, so conda-forge is the advice even where apt exists.
    let advice = match (flavor, install_scripts(flavor, "sudo").into_iter().next()) {
        (Flavor::MySql, _) if conda().is_none() => None,
        (_, script) => script,
    };
    match advice.or_else(|| conda_script("micromamba", flavor)) {
        Some(script) => anyhow!("{flavor} is not installed; install it with: {script}"),
        None => anyhow!("{flavor} is not installed; install your system's mariadb-server package"),
    }
}

/// The shell commands that could install the server here, best first.
fn install_scripts(flavor: Flavor, sudo: &str) -> Vec<String> {
    let private = conda().and_then(|conda| conda_script(conda, flavor));
    private.into_iter().chain(system_script(flavor, sudo)).collect()
}

pub(crate) fn conda() -> Option<&'static str> {
    ["micromamba", "mamba", "conda"].into_iter().find(|name| on_path(name))
}

fn conda_script(conda: &str, flavor: Flavor) -> Option<String> {
    let package = match flavor {
        Flavor::Postgres => "postgresql",
        Flavor::MySql => "mysql-server=8",
        Flavor::MariaDb => return None,
    };
    conda_install(conda, &private_prefix(flavor), package)
}

pub(crate) fn conda_install(conda: &str, prefix: &Path, packages: &str) -> Option<String> {
    let prefix = shlex::try_quote(prefix.to_str()?).ok()?;
    Some(format!("{conda} create -y -q -p {prefix} --override-channels -c conda-forge {packages}"))
}

fn system_script(flavor: Flavor, sudo: &str) -> Option<String> {
    let (apt, dnf, brew) = match flavor {
        Flavor::Postgres => ("postgresql", "postgresql-server postgresql-contrib", "postgresql@17"),
        Flavor::MySql => ("mysql-server-core-8.0", "mysql-server", "mysql@8.4"),
        Flavor::MariaDb => ("mariadb-server-core", "mariadb-server", "mariadb"),
    };
    let script = if on_path("apt-get") {
        apt_script(flavor, apt)
    } else if on_path("dnf") {
        format!("dnf install -y {dnf}")
    } else {
        return on_path("brew").then(|| format!("brew install {brew}"));
    };
    Some(as_root(&script, sudo))
}

pub(crate) fn as_root(script: &str, sudo: &str) -> String {
    if is_root() { script.to_owned() } else { format!("{sudo} sh -c '{script}'") }
}

pub(crate) fn apt_install(packages: &str) -> String {
    // Without --no-remove, apt would replace an installed MySQL with MariaDB, or the reverse.
    format!(
        "apt-get update -qq; DEBIAN_FRONTEND=noninteractive \
         apt-get install -y -qq --no-remove --no-install-recommends {packages}"
    )
}

fn apt_script(flavor: Flavor, package: &str) -> String {
    let install = apt_install(package);
    if flavor != Flavor::Postgres {
        // The -core packages hold no service.
        return install;
    }
    // With no cluster, the package's service has nothing to start, now or at boot.
    let folder = "/etc/postgresql-common/createcluster.d";
    format!(
        "f={folder}/pool-testkit.conf; trap \"rm -f $f\" EXIT; mkdir -p {folder}; \
         echo create_main_cluster = false >$f; {install}"
    )
}
