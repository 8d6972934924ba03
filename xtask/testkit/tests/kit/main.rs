//! The kit's own tests, in one program so that they share servers.

mod bare;
mod proxy;
mod servers;
mod test_db;
