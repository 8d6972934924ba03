//! Settings from files and from the environment.

mod formats;
mod from_env;
mod manual;
