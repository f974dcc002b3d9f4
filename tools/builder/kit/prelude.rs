//! Stands in for `std` when an extension is compiled, and holds nothing but a prelude. That gives
//! every module `Vec` and `format!` without one character of the tenant's source being moved.
#![no_std]

pub mod prelude {
    pub mod rust_2024 {
        pub use core::prelude::rust_2024::*;
        pub use skelf_sdk::prelude::*;
    }
}
