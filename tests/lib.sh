# shellcheck shell=bash
# What the scripts in this folder share. They set $root to the top of the checkout.

as_root() {
	if [[ $EUID -eq 0 ]]; then "$@"; else sudo "$@"; fi
}

# Installs those of the given Debian packages that are missing.
need_packages() {
	local package missing=()
	for package; do
		[[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
	done
	[[ ${#missing[@]} -gt 0 ]] || return 0
	echo "installing ${missing[*]}" >&2
	# Checks run side by side, and apt fails if it finds another at work.
	# One unreachable third-party source must not stop us; a missing package fails below.
	as_root flock /var/lib/apt apt-get update -qq || true
	as_root env DEBIAN_FRONTEND=noninteractive flock /var/lib/apt apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs what tests/kernels/qemu/boot needs.
need_guest_packages() {
	need_packages qemu-system-x86 busybox-static cpio iproute2 kmod xz-utils gcc make libelf1 jq \
		util-linux debian-archive-keyring
	# It takes the mirror from apt's lists.
	[[ -n $(apt-get indextargets 'Label: Debian') ]] || as_root apt-get update -qq || true
}

target_folder() {
	realpath -m "${CARGO_TARGET_DIR:-${root:?}/target}"
}

# Copies the working tree, without what git ignores, into the new folder $1.
copy_tree() {
	mkdir -p "$1"
	git -C "$root" ls-files -z --cached --others --exclude-standard |
		tar -C "$root" --null --files-from - --ignore-failed-read -c | tar -C "$1" -x
}

# Prints where the standard library's source is: in the rust-src component, or else in
# conda-forge's package of it.
library_source() {
	local library=lib/rustlib/src/rust/library prefix version
	prefix=$(rustc --print sysroot) version=$(rustc --version | cut -d' ' -f2)
	if [[ ! -d $prefix/$library ]] && command -v micromamba >/dev/null; then
		prefix=$(target_folder)/rust-src-$version
		[[ -d $prefix/$library ]] ||
			micromamba create --quiet --yes --no-deps --prefix "$prefix" --channel conda-forge "rust-src=$version" >&2
	fi
	[[ -d $prefix/$library ]] || rustup component add rust-src >&2 || return
	echo "$prefix/$library"
}
