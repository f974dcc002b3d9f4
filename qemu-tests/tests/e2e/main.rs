//! End-to-end tests. One binary holds them all, so that they share one booted server.

mod build_service;
mod errors;
mod extensions;
mod installs;
mod machines;
mod moves;
mod operations;
mod records;
mod shipped;
mod rogues;
mod tenants;
mod transfers;
