# shellcheck shell=bash
# Makes the guest's kernel and initramfs from Debian's kernel package, without root.

# shellcheck source=scripts/lib/cache.sh
. "$(dirname "${BASH_SOURCE[0]}")/cache.sh"

guest_modules=(virtio_pci 9pnet_virtio 9p crc32_generic rdma_rxe rdma_ucm veth virtio_net sch_netem)

# download_kernel METAPACKAGE [APT-OPTION...]: fetches the image that it currently stands for.
download_kernel() {
    local image
    image=$(apt-cache "${@:2}" depends "$1" | awk '/Depends: linux-image-/ { print $2; exit }')
    [[ $image ]] && apt-get "${@:2}" -qq download "$image"
}

# fetch_kernel SERIES: leaves the kernel's package in the current folder.
fetch_kernel() {
    local meta=linux-image-$1-amd64
    [[ $1 != 6.1 ]] || meta=linux-image-amd64
    LC_ALL=C download_kernel "$meta" 2>/dev/null && return

    # The system's lists are empty or stale, and only root may refresh those. Use our own.
    own_apt_lists
    LC_ALL=C download_kernel "$meta" "${own_apt[@]}" ||
        die 125 "cannot download $meta: apt needs to reach Debian 12's main and security archives"
}

# number_at FILE OFFSET BYTES
number_at() {
    od -An -j "$(($2))" -N "$3" -t "u$3" "$1"
}

# unpack_kernel BZIMAGE: prints the ELF kernel inside. QEMU boots that directly, which saves the
# seconds of decompressing it under emulation. The offsets are those of the x86 boot protocol.
unpack_kernel() {
    local start length tool=xz
    start=$((($(number_at "$1" 0x1f1 1) + 1) * 512 + $(number_at "$1" 0x248 4)))
    length=$(($(number_at "$1" 0x24c 4) - 4)) # the last four bytes are the unpacked size
    (($(number_at "$1" "$start" 4) != 0xfd2fb528)) || tool=zstd
    dd if="$1" iflag=skip_bytes,count_bytes skip="$start" count="$length" bs=1M status=none |
        "$tool" -dc
}

# copy_modules TREE VERSION DIR: numbers the modules in the order in which they must be loaded.
copy_modules() {
    local PATH=$PATH:/usr/sbin:/sbin list module name count=100
    depmod -b "$1" "$2"
    list=$(modprobe -C /dev/null -d "$1" -S "$2" --show-depends -a "${guest_modules[@]}" |
        awk '$1 == "insmod" && !seen[$0]++ { sub(/^insmod /, ""); sub(/ +$/, ""); print }')
    while read -r module; do
        name=${module##*/}
        xz -dcf "$module" >"$3/$count-${name%.xz}"
        count=$((count + 1))
    done <<<"$list"
}

# pack_folder DIR: prints it as an initramfs. The kernel unpacks several of these in a row.
pack_folder() {
    (cd "$1" && find . | cpio --quiet -o -H newc -R 0:0)
}

# make_guest_image SERIES DIR: works in the current folder, and renames the result to DIR.
make_guest_image() {
    local kernel version
    say "fetching Linux $1 for the guest, once, into $2"
    fetch_kernel "$1" >&2
    dpkg-deb -x linux-image-*.deb tree
    kernel=$(echo tree/boot/vmlinuz-*)
    version=${kernel#*vmlinuz-}
    [[ $version == "$1".* ]] || die 125 "apt offers Linux $version, not $1; Debian 12 has both"
    [[ -d tree/lib/modules ]] || ln -s usr/lib tree/lib

    mkdir -p image initramfs/{bin,dev,proc,modules,host,exchange}
    unpack_kernel "$kernel" >image/vmlinux
    copy_modules "$PWD/tree" "$version" initramfs/modules
    cp "$(command -v busybox)" initramfs/bin/busybox
    ln -s busybox initramfs/bin/sh
    pack_folder initramfs >image/initramfs
    mv -T image "$2"
}

# guest_image SERIES: prints the cached folder with vmlinux and initramfs, making it if need be.
guest_image() {
    cached "linux-$1" "$(<"${BASH_SOURCE[0]}")" make_guest_image "$1"
}
