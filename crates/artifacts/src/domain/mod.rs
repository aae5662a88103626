//! Files and their quotas, without I/O.

pub mod file;
pub mod quota;
