//! One module for each family of commands, with its flags.

pub mod builder;
pub mod call;
pub mod data;
pub mod doctor;
pub mod extension;
pub mod image;
pub mod launch;
pub mod logs;
pub mod profile;
mod relocate;
pub mod run;
pub mod serve;
mod settings;
pub mod stats;
pub mod tenant;
pub mod top;
pub mod transfer;
