# shellcheck shell=bash disable=SC2154
# Builds a guest's kernel image from Debian's packages. Part of `boot`.

# Put module $2 in folder $1 after its dependencies. One with no file is taken as built in.
add_module() {
	local into=$1 name=${2//-/_} file dep
	[[ ! -e $into/$name.ko ]] || return 0
	file=$(grep -m1 -E "/${name//_/[-_]}\.ko(\.xz)?\$" "$work/module-files") || return 0
	xz -dcf "$file" >"$into/$name.ko"
	for dep in $(modinfo -F depends "$into/$name.ko" | tr , ' '); do add_module "$into" "$dep"; done
	echo "$name" >>"$into/order"
}

# Build siw and efa, unchanged, from the source package of kernel release $1, package version $2.
build_drivers() {
	local release=$1 version=$2 series headers=$work/headers kbuild tool driver
	series=$(cut -d. -f1,2 <<<"$release")
	# shellcheck disable=SC2046
	unpack "$headers" "linux-headers-$release" "linux-source-$series=$version" \
		$(needs "linux-headers-$release" '^linux-(headers|kbuild)-')
	tar -xJf "$headers/usr/src/linux-source-$series.tar.xz" -C "$work" --strip-components=4 \
		"linux-source-$series"/drivers/infiniband/{sw/siw,hw/efa}
	kbuild=$(echo "$headers"/usr/lib/linux-kbuild-*)
	sed -i "s|/usr/src/|$headers/usr/src/|" "$headers/usr/src/linux-headers-$release/Makefile"
	rm -f "$headers/usr/src/linux-headers-$release/vmlinux" # skips BTF, and so pahole

	# A newer suite's kbuild programs want a newer libc than the host's: run them on their own.
	if ldd "$kbuild"/scripts/mod/modpost* "$kbuild"/tools/objtool/objtool* 2>&1 | grep 'not found' >/dev/null; then
		use_suites "${suite%-backports}"
		unpack "$work/libc" libc6 libelf1t64 zlib1g libzstd1
		local lib=$work/libc/usr/lib/x86_64-linux-gnu
		for tool in "$kbuild"/scripts/{basic/fixdep,mod/modpost*,genksyms/genksyms} "$kbuild"/tools/objtool/objtool*; do
			[[ -f $tool && $(head -c4 "$tool") == ?ELF ]] || continue
			mv "$tool" "$tool.elf"
			# shellcheck disable=SC2016 # The wrapper expands these.
			printf '#!/bin/sh\nexec "%s/ld-linux-x86-64.so.2" --library-path "%s" --argv0 "$0" "%s.elf" "$@"\n' \
				"$lib" "$lib" "$tool" >"$tool"
			chmod +x "$tool"
		done
	fi
	# The host's gcc may be older than the kernel's; turn off what only a newer one accepts.
	for driver in siw efa; do
		make -j"$(nproc)" -C "$headers/usr/src/linux-headers-$release" M="$work/$driver" CC=gcc \
			CONFIG_RDMA_SIW=m CONFIG_INFINIBAND_EFA=m \
			CONFIG_CC_HAS_MIN_FUNCTION_ALIGNMENT= CONFIG_DEBUG_INFO_BTF_MODULES= modules
		strip --strip-debug "$work/$driver/$driver.ko"
		echo "$work/$driver/$driver.ko" >>"$work/module-files"
	done
}

# Makes folder $1: the kernel of $suite, an initramfs, and the cards' drivers for modprobe.
build_image() {
	use_suites "$suite"
	mkdir -p "$work"/initrd/{bin,modules} "$work/image"

	# Not the cloud flavour: it has neither rxe nor 9p. Newer suites split the image package.
	local package release version module
	package=$(needs linux-image-amd64 '^linux-image-' | sed -n 1p)
	release=${package#linux-image-}
	version=$(suite_apt apt-cache show --no-all-versions "$package" | sed -n 's/^Version: //p')
	# shellcheck disable=SC2046
	unpack "$work/kernel" "$package" $(needs "$package" '^linux-(binary|modules)-')
	cp "$(find "$work/kernel" -type f -name 'vmlinuz*' -print -quit)" "$work/image/vmlinuz"
	find "$work/kernel" -name '*.ko*' >"$work/module-files"
	[[ $siw == nosiw ]] || build_drivers "$release" "$version"

	# rxe and siw ask for their CRCs by name at run time, so no dependency list mentions them.
	for module in virtio_pci virtio_console 9pnet_virtio 9p overlay dummy veth 8021q \
		crc32_generic crc32c_generic ib_uverbs rdma_ucm ib_umad rdma_rxe siw; do
		add_module "$work/initrd/modules" $module
	done
	mkdir -p "$work/image/lib/modules/$release"
	for module in mlx5_ib mlx4_ib mlx4_en ib_ipoib efa nvmet-rdma nvme-rdma; do
		add_module "$work/image/lib/modules/$release" $module
	done
	depmod -b "$work/image" "$release"
	cp "$(type -P busybox)" "$work/initrd/bin/busybox"
	(cd "$work/initrd" && find . | cpio -o -H newc -R 0:0 --quiet) >"$work/image/initramfs"
	echo "$release $version" >"$work/image/release"
	mv "$work/image" "$1"
}
