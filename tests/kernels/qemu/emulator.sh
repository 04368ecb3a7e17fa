# shellcheck shell=bash disable=SC2154
# Finds a QEMU that can take a card. Part of `boot`.

has_vfio_user() { "$1" -device vfio-user-pci,help 2>&1 | grep 'vfio-user-pci options' >/dev/null; }

# Makes folder $1, whose `run` is the QEMU of Debian's backports with all the libraries it needs.
unpack_qemu() {
	local deb
	use_suites trixie trixie-backports
	suite_apt apt-get -y --download-only --no-install-recommends -t trixie-backports install qemu-system-x86
	mkdir "$work/qemu"
	for deb in "$work"/apt/cache/archives/*.deb; do dpkg -x "$deb" "$work/qemu"; done
	cat >"$work/qemu/run" <<'END'
#!/bin/sh
usr=$(dirname "$0")/usr
lib=$usr/lib/x86_64-linux-gnu
QEMU_MODULE_DIR=$lib/qemu exec "$lib/ld-linux-x86-64.so.2" --library-path "$lib" \
	"$usr/bin/qemu-system-x86_64" -L "$usr/share/qemu" -L "$usr/share/seabios" "$@"
END
	chmod +x "$work/qemu/run"
	has_vfio_user "$work/qemu/run" || die "the QEMU of trixie-backports has no device vfio-user-pci"
	mv "$work/qemu" "$1"
}
