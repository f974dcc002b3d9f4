//! Compiles the shim against the system's libdpdk, whose data path is inline C.

fn main() {
    println!("cargo::rerun-if-changed=src/shim.c");
    #[cfg(feature = "dpdk")]
    compile_shim();
}

#[cfg(feature = "dpdk")]
fn compile_shim() {
    let dpdk =
        pkg_config::Config::new().atleast_version("22.11").cargo_metadata(false).probe("libdpdk");
    let dpdk = dpdk.unwrap_or_else(|error| {
        panic!("the dpdk feature needs libdpdk (apt install libdpdk-dev): {error}")
    });
    cc::Build::new()
        .file("src/shim.c")
        .includes(&dpdk.include_paths)
        .flags(["-include", "rte_config.h", "-msse4.2"])
        .opt_level(3)
        .compile("skelf_dpdk_shim");
    for path in &dpdk.link_paths {
        println!("cargo::rustc-link-search={}", path.display());
    }
    // The EAL loads NIC drivers by itself, at run time.
    for library in ["eal", "ethdev", "mbuf", "mempool"] {
        println!("cargo::rustc-link-lib=rte_{library}");
    }
}
