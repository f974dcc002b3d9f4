#!/bin/sh
# Installs what `make TASK` needs and does not have, on Debian or a system like it.
# Programs that Debian lacks go to target/tools.
set -eu
cd "$(dirname "$0")/.."
task=$1

has() { command -v "$1" >/dev/null; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
apt_get() { as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@"; }

updated=
update() {
    # A broken third-party source fails the update but leaves Debian's own lists usable.
    [ -n "$updated" ] || apt_get update || true
    updated=yes
}

packages() {
    if ! has apt-get; then
        echo "setup: no apt-get here, so these are taken to be installed: $*" >&2
        return
    fi
    missing=
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    echo "setup: installing$missing" >&2
    update
    # shellcheck disable=SC2086 # The list is split on purpose.
    apt_get install -y --no-install-recommends $missing >/dev/null
}

# Debian 12's own QEMU has no igb model, and it has no Valkey.
newer_packages() {
    if ! grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release; then
        packages "$@"
        return
    fi
    echo "setup: installing $* from bookworm-backports" >&2
    if ! grep -rqs bookworm-backports /etc/apt/sources.list /etc/apt/sources.list.d; then
        mirror=$(grep -rhsoE 'https?://[^ ]+/debian/?( |$)' /etc/apt/sources.list /etc/apt/sources.list.d | head -n 1)
        echo "deb $mirror bookworm-backports main" |
            as_root tee /etc/apt/sources.list.d/bookworm-backports.list >/dev/null
        updated=
    fi
    update
    apt_get install -y --no-install-recommends -t bookworm-backports "$@" >/dev/null
}

conda_package() {
    echo "setup: installing $1 from conda-forge" >&2
    micromamba create -qy -p "$PWD/target/tools/$2" -c conda-forge "$1" >/dev/null
}

rust() {
    has cargo || { echo "setup: install Rust 1.95 or later first" >&2; exit 1; }
    packages build-essential binutils patch bubblewrap
    has cargo-make ||
        cargo install cargo-make --locked --no-default-features --debug --bin cargo-make --root target/tools
    [ -d "$(rustc --print sysroot)/lib/rustlib/src/rust/library" ] || [ -d target/tools/rust-src ] ||
        rustup component add rust-src ||
        conda_package "rust-src=$(rustc -V | cut -d ' ' -f 2)" rust-src
}

qemu() {
    major=$(qemu-system-x86_64 --version 2>/dev/null | sed -nE '1s/.*version ([0-9]+).*/\1/p')
    if [ "${major:-0}" -lt 8 ] || ! has qemu-img; then newer_packages qemu-system-x86 qemu-utils; fi
    packages ovmf
}

dpdk() {
    packages pkg-config libdpdk-dev
}

valkey() {
    if has valkey-server; then
        return
    elif has micromamba; then
        conda_package valkey-server valkey
        mkdir -p target/tools/bin
        ln -sf ../valkey/bin/valkey-server target/tools/bin/
    else
        newer_packages valkey-server
    fi
}

rust
case $task in
demo) qemu ;;
fuzz) has cargo-fuzz || cargo install cargo-fuzz --locked --debug --root target/tools ;;
image) qemu; packages packer ;;
bench*) qemu; dpdk; valkey; packages memcached; tools/guest.sh ;;
lint | *test)
    qemu
    dpdk
    (cargo clippy -V && cargo fmt --version) >/dev/null 2>&1 || rustup component add clippy rustfmt
    packages clang-format iproute2 shellcheck packer memcached libmemcached-tools libmemcached-dev nutcracker prometheus
    packages python3-pymemcache python3-binary-memcached mypy pyflakes3 golang-github-bradfitz-gomemcache-dev
    has go || packages golang-go
    ;;
esac
