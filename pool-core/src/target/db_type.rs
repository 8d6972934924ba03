//! Database products, by Druid's names, and the wire protocol of each.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::error::{UrlError, is_name, nearest, refuse};
use super::scheme::Scheme;

/// A wire protocol that one of the drivers speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    /// Spoken by pool-postgres.
    Postgres,
    /// Spoken by pool-mysql.
    MySql,
}

impl Protocol {
    fn driver_crate(self) -> &'static str {
        match self {
            Self::Postgres => "pool-postgres",
            Self::MySql => "pool-mysql",
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Postgres => "PostgreSQL",
            Self::MySql => "MySQL",
        })
    }
}

/// A database product, such as `postgresql` or `tidb`. Others than the constants come from `parse`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DbType {
    name: &'static str,
    protocol: Option<Protocol>,
}

const fn postgres(name: &'static str) -> DbType {
    DbType { name, protocol: Some(Protocol::Postgres) }
}

const fn mysql(name: &'static str) -> DbType {
    DbType { name, protocol: Some(Protocol::MySql) }
}

const fn other(name: &'static str) -> DbType {
    DbType { name, protocol: None }
}

/// Every type, with the URL schemes that select it. The longest matching scheme wins.
pub(super) const TYPES: &[(DbType, &[&str])] = &[
    (DbType::POSTGRESQL, &["postgresql", "postgres", "pgsql"]),
    (postgres("edb"), &["edb"]),
    (postgres("polardb2"), &["polardb2"]),
    (DbType::POLARDB, &["polardb"]),
    (postgres("greenplum"), &["pivotal:greenplum", "datadirect:greenplum"]),
    (postgres("gaussdb"), &["opengauss", "gaussdb", "dws:iam"]),
    (postgres("kingbase"), &["kingbase", "kingbase8"]),
    (postgres("highgo"), &["highgo"]),
    (postgres("redshift"), &["redshift"]),
    (postgres("hologres"), &[]),
    (postgres("cockroachdb"), &["cockroachdb"]),
    (postgres("yugabytedb"), &["yugabytedb"]),
    (DbType::MYSQL, &["mysql", "mysql2", "cobar", "goldendb"]),
    (DbType::MARIADB, &["mariadb"]),
    (DbType::TIDB, &["tidb"]),
    (DbType::OCEANBASE, &["oceanbase"]),
    (mysql("polardbx"), &["polardbx"]),
    (mysql("goldendb"), &[]),
    (mysql("doris"), &[]),
    (mysql("starrocks"), &[]),
    (mysql("ads"), &[]),
    (mysql("drds"), &[]),
    (other("oceanbase_oracle"), &["oceanbase:oracle"]),
    (other("gbase"), &["gbase"]),
    (other("clickhouse"), &["clickhouse"]),
    (other("h2"), &["h2"]),
    (other("derby"), &["derby"]),
    (other("oracle"), &["oracle", "yasdb"]),
    (other("ali_oracle"), &["alibaba:oracle"]),
    (other("sqlserver"), &["microsoft", "sqlserver", "mssql"]),
    (other("sybase"), &["sybase"]),
    (other("jtds"), &["jtds"]),
    (other("mock"), &["fake", "mock", "mckoi"]),
    (other("hsql"), &["hsqldb"]),
    (other("odps"), &["odps"]),
    (other("db2"), &["db2"]),
    (other("sqlite"), &["sqlite"]),
    (other("ingres"), &["ingres"]),
    (other("lealone"), &["lealone"]),
    (other("cloudscape"), &["cloudscape"]),
    (other("informix"), &["informix-sqli"]),
    (other("timesten"), &["timesten"]),
    (other("as400"), &["as400"]),
    (other("sapdb"), &["sapdb"]),
    (other("JSQLConnect"), &["JSQLConnect"]),
    (other("JTurbo"), &["JTurbo"]),
    (other("firebirdsql"), &["firebirdsql"]),
    (other("interbase"), &["interbase"]),
    (other("pointbase"), &["pointbase"]),
    (other("edbc"), &["edbc"]),
    (other("mimer"), &["mimer:multi1"]),
    (other("dm"), &["dm"]),
    (other("xugu"), &["xugu"]),
    (DbType::LOG4JDBC, &[]),
    (other("hive"), &["hive", "hive2"]),
    (other("phoenix"), &["phoenix"]),
    (other("kylin"), &["kylin"]),
    (other("elastic_search"), &["elastic"]),
    (other("presto"), &["presto"]),
    (other("trino"), &["trino"]),
    (other("kdb"), &["inspur"]),
    (other("taosdata"), &["TAOS", "TAOS-RS"]),
    (other("oscar"), &["oscar"]),
    (other("sundb"), &["sundb"]),
];

impl DbType {
    /// PostgreSQL.
    pub const POSTGRESQL: Self = postgres("postgresql");
    /// MySQL.
    pub const MYSQL: Self = mysql("mysql");
    /// MariaDB.
    pub const MARIADB: Self = mysql("mariadb");
    /// TiDB.
    pub const TIDB: Self = mysql("tidb");
    /// OceanBase in its MySQL mode.
    pub const OCEANBASE: Self = mysql("oceanbase");
    pub(super) const POLARDB: Self = postgres("polardb");
    pub(super) const LOG4JDBC: Self = other("log4jdbc");

    /// The name that the `db_type` setting takes.
    pub const fn name(self) -> &'static str {
        self.name
    }

    /// The protocol that reaches this product, if one of the drivers speaks it.
    pub const fn protocol(self) -> Option<Protocol> {
        self.protocol
    }

    /// The type that a URL's scheme names. The rest of the URL is not checked.
    pub fn from_url(url: &str) -> Option<Self> {
        Scheme::recognise(url).ok().map(|scheme| scheme.db_type)
    }

    /// Checks that a driver of `protocol` can reach this product.
    ///
    /// # Errors
    /// Names the driver crate to use instead, or says that there is none.
    pub(crate) fn check_protocol(self, protocol: Protocol) -> Result<(), UrlError> {
        match self.protocol {
            Some(own) if own == protocol => Ok(()),
            Some(own) => refuse!(
                "db_type {self} uses the {own} protocol, not {protocol}: open it with {}",
                own.driver_crate()
            ),
            None => refuse!(
                "db_type is {self}, and no linked driver speaks it: there are drivers for the PostgreSQL and MySQL protocols"
            ),
        }
    }
}

impl FromStr for DbType {
    type Err = UnknownDbType;

    fn from_str(name: &str) -> Result<Self, UnknownDbType> {
        let name = name.trim();
        if name.eq_ignore_ascii_case("postgres") {
            return Ok(Self::POSTGRESQL);
        }
        let all = || TYPES.iter().map(|(db_type, _)| *db_type);
        all().find(|known| known.name.eq_ignore_ascii_case(name)).ok_or_else(|| UnknownDbType {
            typed: is_name(name).then(|| name.to_owned()),
            nearest: nearest(name, all().map(Self::name)),
        })
    }
}

impl fmt::Display for DbType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl fmt::Debug for DbType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for DbType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for DbType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// A name that is no [`DbType`]. The message gives the nearest one that is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownDbType {
    /// Left out unless it looks like a name: it may be a URL put under the wrong key.
    typed: Option<String>,
    nearest: &'static str,
}

impl fmt::Display for UnknownDbType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("unknown db_type")?;
        if let Some(typed) = &self.typed {
            write!(f, " `{typed}`")?;
        }
        write!(f, "; the nearest known one is `{}`", self.nearest)
    }
}

impl std::error::Error for UnknownDbType {}
