//! The data port's wire format.

#![no_std]
