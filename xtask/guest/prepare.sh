#!/bin/bash
# Prepares the test guest in the folder given. Needs Debian, root and current package lists.
set -euo pipefail
scripts=$(dirname "$(realpath "$0")")
mkdir -p "$1"
cd "$1"

# The guest runs the host's own /usr, so its tools are installed here.
DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq \
  --no-install-recommends busybox-static cpio kmod iproute2 pciutils numactl \
  ibverbs-utils ibverbs-providers perftest

# QEMU and the kernel are only unpacked: installing them would replace packages of the host.
if [ ! -e unpacked/complete ]; then
  rm -rf unpacked ./*.deb
  mapfile -t packages < <(
    echo qemu-system-x86 qemu-system-common qemu-system-data seabios ipxe-qemu | tr ' ' '\n'
    apt-get -s install --no-install-recommends qemu-system-x86 | awk '/^Inst/ {print $2}'
    apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ {print $2}'
  )
  apt-get -qq -o APT::Sandbox::User=root download "${packages[@]}"
  for package in ./*.deb; do dpkg -x "$package" unpacked; done
  rm ./*.deb
  touch unpacked/complete
fi

modules=$(find unpacked -maxdepth 3 -type d -path '*lib/modules')
release=$(ls "$modules")
base=${modules%/lib/modules}
depmod -b "$base" "$release"
cp "unpacked/boot/vmlinuz-$release" kernel

rm -rf initramfs
mkdir -p initramfs/{proc,sys,dev,tmp,usr,etc,job,modules}
cp /bin/busybox initramfs/
install -m 755 "$scripts/init" initramfs/init
for folder in bin sbin lib lib64; do ln -s "usr/$folder" "initramfs/$folder"; done
for module in virtio_pci 9pnet_virtio 9p dummy virtio_net crc32_generic rdma_rxe rdma_ucm; do
  modprobe -d "$base" -S "$release" --show-depends "$module"
done | awk '/^insmod/ && !seen[$2]++ {print $2}' | while read -r file; do
  cp "$file" initramfs/modules/
  basename "$file"
done > initramfs/module-order
(cd initramfs && find . | cpio -o -H newc --quiet) > initrd
rm -r initramfs
