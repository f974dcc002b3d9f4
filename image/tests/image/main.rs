//! Tests of the image, and of the parts of the kernel that run on any host.

mod copy;
mod disks;
