//! The declarations of `shim.c`.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};

pub type Mbuf = *mut c_void;
pub type Pool = *mut c_void;

#[repr(C)]
pub struct Port {
    pub id: u16,
    pub max_queues: u16,
    pub table_len: u16,
    pub mac: [u8; 6],
    pub offloads_checksum: bool,
    pub driver: *const c_char,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Buffer {
    pub data: *mut u8,
    pub len: u16,
    pub checksum: bool,
}

unsafe extern "C" {
    pub fn skelf_init(argc: c_int, argv: *mut *mut c_char) -> c_int;
    pub safe fn skelf_find(port: &mut Port) -> c_int;
    pub fn skelf_start(port: &Port, queues: u16, pools: *mut Pool) -> c_int;
    pub safe fn skelf_steer_port(id: u16, udp_port: u16, queue: u16) -> c_int;
    pub fn skelf_steer_hash(port: &Port, key: &[u8; 40], table: *const u16) -> c_int;
    pub safe fn skelf_link_up(id: u16) -> bool;
    pub fn skelf_receive(
        id: u16,
        queue: u16,
        mbufs: *mut Mbuf,
        buffers: *mut Buffer,
        spent: u16,
        max: u16,
    ) -> u16;
    pub fn skelf_allocate(pool: Pool, mbufs: *mut Mbuf, buffers: *mut Buffer, count: u16) -> c_int;
    pub fn skelf_send(
        id: u16,
        queue: u16,
        mbufs: *mut Mbuf,
        buffers: *const Buffer,
        count: u16,
    ) -> u16;
}
