//! Small building blocks that know nothing of sandgate.

pub mod counter;
pub mod files;
pub mod supervisor;
pub mod text;
pub mod watched;
pub mod yaml;
