//! `cargo xtask servers`

use std::thread;

use anyhow::{Result, ensure};
use pool_testkit::{Flavor, Server, ensure_installed};

pub(crate) fn run() -> Result<()> {
    let mut servers = Vec::new();
    for flavor in Flavor::ALL {
        match ensure_installed(flavor) {
            Ok(()) => servers.push(Server::builder(flavor).start_blocking()?),
            Err(error) => eprintln!("{error:#}"),
        }
    }
    ensure!(!servers.is_empty(), "no server is installed");
    for server in &servers {
        let (name, value) = server.env_var();
        let value = value.to_string_lossy();
        println!("export {name}={}", shlex::try_quote(&value)?);
        eprintln!("# {}", server.admin_url());
    }
    eprintln!("# Paste these lines where you run `cargo test`. Ctrl-C removes the servers.");
    loop {
        thread::park();
    }
}
