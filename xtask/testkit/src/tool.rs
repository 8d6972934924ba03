//! The programs other than servers that tests need.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, anyhow};

use crate::harness::OrFail;
use crate::install::{apt_install, as_root, install_unless};
use crate::programs::{on_path, path_folders, servers_dir};

/// A program that tests need. Put them in a module named after it, such as `chromium`, so that
/// `cargo xtask test` can skip them where it cannot be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    /// Chromium, through `chromedriver`.
    Chromium,
    /// Prometheus's checker.
    Promtool,
}

impl Tool {
    /// Every tool.
    pub const ALL: [Self; 2] = [Self::Chromium, Self::Promtool];

    /// The program to run. Panics, with the command that would install it, if it is missing.
    pub fn path(self) -> PathBuf {
        self.find().ok_or_else(|| self.not_installed()).or_fail()
    }

    /// Installs it unless it is there, saying so on standard error. Blocks.
    pub fn ensure_installed(self) -> Result<()> {
        let scripts = Vec::from_iter(self.script("sudo -n"));
        let installed = install_unless(&self.to_string(), || self.find().is_some(), &scripts)?;
        installed.then_some(()).ok_or_else(|| self.not_installed())
    }

    fn program(self) -> &'static str {
        match self {
            Self::Chromium => "chromedriver",
            Self::Promtool => "promtool",
        }
    }

    fn find(self) -> Option<PathBuf> {
        let folders = path_folders().chain([servers_dir()]);
        folders.map(|folder| folder.join(self.program())).find(|path| path.is_file())
    }

    fn script(self, sudo: &str) -> Option<String> {
        let folder = servers_dir();
        let folder = shlex::try_quote(folder.to_str()?).ok()?;
        on_path("apt-get").then(|| match self {
            Self::Chromium => as_root(&apt_install("chromium chromium-driver"), sudo),
            // Installing the package would start Prometheus, so the one program is taken out of it.
            Self::Promtool => format!(
                "{}; d=$(mktemp -d) && trap 'rm -rf \"$d\"' EXIT && cd \"$d\" && \
                 (apt-get download -qq promtool || apt-get download -qq prometheus) && \
                 dpkg-deb -x ./*.deb . && mv usr/bin/promtool {folder}",
                as_root("apt-get update -qq", sudo)
            ),
        })
    }

    fn not_installed(self) -> anyhow::Error {
        match self.script("sudo") {
            Some(script) => anyhow!("{self} is not installed; install it with: {script}"),
            None => anyhow!("{self} is not installed; put {} on PATH", self.program()),
        }
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Chromium => "chromium",
            Self::Promtool => "promtool",
        })
    }
}
