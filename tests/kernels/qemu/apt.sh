# shellcheck shell=bash disable=SC2154
# Debian packages of other suites than this machine's, unpacked and not installed. Part of `boot`.

# Makes suites $1... the only ones that the functions below know.
use_suites() {
	local mirror name
	# shellcheck disable=SC2016
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
	[[ -n $mirror ]] || die "apt knows no Debian archive yet; run apt-get update once"
	mkdir -p "$work"/apt/{none,lists/partial,cache/archives/partial}
	for name; do
		echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $name main"
	done >"$work/apt/list"
	suite_apt apt-get update --error-on=any
}

# apt-get or apt-cache on the chosen suites alone, leaving the machine's apt state untouched.
suite_apt() {
	"$1" -o Dir::Etc::SourceList="$work/apt/list" -o Dir::Etc::SourceParts="$work/apt/none" \
		-o Dir::State::Lists="$work/apt/lists" -o Dir::State::status=/dev/null \
		-o Dir::Cache="$work/apt/cache" -o Dir::Cache::pkgcache=pkgcache.bin \
		-o APT::Architecture=amd64 -o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false \
		"${@:2}"
}

# Print those direct dependencies of package $1 whose names match $2.
needs() { suite_apt apt-cache depends "$1" | awk -v re="$2" '$1 == "Depends:" && $2 ~ re { print $2 }'; }

# Unpack packages $2... into folder $1 without installing them.
unpack() {
	local into=$1 deb
	shift
	mkdir -p "$into" "$work/debs"
	(cd "$work/debs" && suite_apt apt-get download "$@")
	for deb in "$work"/debs/*.deb; do dpkg -x "$deb" "$into" && rm "$deb"; done
}
