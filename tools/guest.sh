#!/bin/sh
# Makes the Linux guest that the appliance is measured against, in target/tools/guest: Debian's cloud
# kernel, and an initramfs that runs this machine's memcached. Nothing is installed.
set -eu

out=$(cd "$(dirname "$0")/.." && pwd)/target/tools/guest
[ ! -f "$out/initrd" ] || exit 0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

kernel=$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: \(linux-image-[0-9].*\)/\1/p')
apt-get download -qq -o APT::Sandbox::User=root "$kernel" busybox-static
for package in ./*.deb; do
    dpkg-deb -x "$package" packages
done

mkdir -p root/bin root/etc root/modules "$out"
cp "$(find packages -type f -name busybox -path '*/bin/*')" "$(command -v memcached)" root/bin/
ldd root/bin/memcached | grep -o '/[^ ]*' | xargs cp -L --parents -t root
echo 'root:x:0:0::/:/bin/busybox' >root/etc/passwd
# Each after those it needs; the first two need each other in an order that varies by kernel.
# Some kernels have some of them built in.
modules="virtio_ring virtio virtio_ring virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci failover net_failover dimlib virtio_net"
for module in $modules; do
    find packages -name "$module.ko*" -exec cp {} root/modules/ \;
done
find root/modules -name '*.xz' -exec root/bin/busybox unxz {} \;

cat >root/init <<END
#!/bin/busybox sh
for module in $modules; do
    [ ! -f /modules/\$module.ko ] || /bin/busybox insmod /modules/\$module.ko
done
/bin/busybox ip address add 10.0.2.15/24 dev eth0
/bin/busybox ip link set eth0 up
exec /bin/memcached "\$@"
END
chmod +x root/init
(cd root && find . | bin/busybox cpio -o -H newc) >initrd
cp packages/boot/vmlinuz-* "$out/vmlinuz"
mv initrd "$out/"
