//! Views of bytes as plain data, with no copy.
//!
//! Integers, floats, and arrays and slices of them work as they are. A struct needs `#[repr(C)]` and
//! `#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]`. Arguments, values and write buffers
//! start 8-byte aligned, and every host is little-endian.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;

/// All of `bytes` as a `T`, which may be a slice.
#[inline]
pub fn view<T: FromBytes + KnownLayout + Immutable + ?Sized>(bytes: &[u8]) -> Result<&T> {
    Ok(T::ref_from_bytes(bytes)?)
}

/// All of `bytes` as a `T` that can be changed.
#[inline]
pub fn view_mut<T: FromBytes + IntoBytes + KnownLayout + ?Sized>(
    bytes: &mut [u8],
) -> Result<&mut T> {
    Ok(T::mut_from_bytes(bytes)?)
}

/// The front of `bytes` as a `T`, and the rest.
#[inline]
pub fn split<T: FromBytes + KnownLayout + Immutable>(bytes: &[u8]) -> Result<(&T, &[u8])> {
    Ok(T::ref_from_prefix(bytes)?)
}

/// The bytes of `value`.
#[inline]
pub fn bytes<T: IntoBytes + Immutable + ?Sized>(value: &T) -> &[u8] {
    value.as_bytes()
}
