//! End-to-end tests. One binary holds them all, so that they share one booted server.

mod appliance;
mod build_service;
mod clients;
mod errors;
mod extensions;
mod installs;
mod local;
mod machines;
mod memcached;
mod moves;
mod network;
mod operations;
mod records;
mod restarts;
mod rogues;
mod shipped;
mod tenants;
mod transfers;
