# shellcheck shell=sh
# What the tests of the Debian package share.
export DEBIAN_FRONTEND=noninteractive HOME=/root
launcher=/usr/libexec/cubby/cubby-launcher

step() {
	echo "$(date +%T) $*"
}

fail() {
	echo "FAILED: $*" >&2
	exit 1
}

# Usage: prints TEXT COMMAND...
prints() {
	wanted=$1
	shift
	got=$("$@") || fail "$* exited with $?"
	[ "$got" = "$wanted" ] || fail "$* printed '$got', not '$wanted'"
}

# Usage: mentions PATTERN COMMAND...
mentions() {
	wanted=$1
	shift
	got=$("$@") || fail "$* exited with $?"
	printf '%s\n' "$got" | grep -q -e "$wanted" || fail "$* printed no '$wanted', but: $got"
}

# Shows what the command says only if it fails.
quietly() {
	said=$("$@" 2>&1) || fail "$*: $said"
}

eventually() {
	for _ in $(seq 600); do
		! "$@" || return 0
		sleep 0.2
	done
	fail "never true: $*"
}

absent() {
	for path; do
		[ ! -e "$path" ] || fail "$path is still there"
	done
}

# The user is `ann`, and her folder $home.
add_member() {
	home=$1
	useradd --create-home --home-dir "$home" --groups cubby ann
}

as_member() {
	(cd "$home" && setpriv --reuid=ann --regid=ann --init-groups env HOME="$home" "$@")
}

check_installed() {
	prints '4750 root cubby' stat -c '%a %U %G' $launcher
	prints "cubby $(dpkg-query -W -f '${Version}' cubby)" cubby --version
	prints '' dpkg --verify cubby
	quietly as_member cubby doctor
	as_member sh -c 'rm -rf in out; mkdir in; echo b a | tr " " "\n" >in/words'
	as_member cubby run --in in --out out -- sh -c 'sort words | xargs >sorted'
	prints 'a b' cat "$home/out/sorted"
}

check_purged() {
	absent /usr/bin/cubby /usr/libexec/cubby /usr/share/cubby /etc/cubby /etc/default/cubby \
		/run/cubby /run/cubby-keepers /etc/systemd/system/*/cubby* /etc/systemd/system/cubby*
	! dpkg-statoverride --list $launcher || fail 'the override is still there'
}
